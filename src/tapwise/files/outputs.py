"""The files that one run writes: checked before the work, put in place together after it."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tapwise.core.atomic import replacing


class Outputs(ExitStack):
    """Write to ``scratch(path)`` in a ``with`` block. If it fails, nothing is replaced."""

    def __init__(
        self, paths: Iterable[Path | None], *, inputs: Iterable[Path | None] = (), force: bool
    ) -> None:
        super().__init__()
        self.paths = [path for path in paths if path is not None]
        sources = [path for path in inputs if path is not None and path.exists()]
        for number, path in enumerate(self.paths):
            if any(path.resolve() == other.resolve() for other in self.paths[:number]):
                raise ValueError(f"{path} is named for two outputs; give each its own name")
            _check_target(path, sources, force)
        self._scratches: dict[Path, Path] = {}

    def __exit__(self, *failure: Any) -> bool | None:
        suppressed = super().__exit__(*failure)
        problem = failure[1]
        is_told = str(problem).startswith("cannot write")
        if isinstance(problem, OSError) and self._scratches and not is_told:
            # The system's own message would name the scratch file, or none.
            cause = os.strerror(problem.errno) if problem.errno else problem
            raise OSError(
                f"cannot write {list(self._scratches)[-1]}: {cause}; "
                "check that the disk has room and the folder is writable"
            ) from problem
        return suppressed

    def scratch(self, path: Path) -> Path:
        """Where to write the file that is to become `path`."""
        if path not in self._scratches:
            self._scratches[path] = self.enter_context(replacing(path))
        return self._scratches[path]


def _check_target(path: Path, inputs: list[Path], force: bool) -> None:
    if not path.resolve().parent.is_dir():
        raise ValueError(f"cannot write {path}: create the folder {path.parent} first")
    if not os.access(path if path.exists() else path.resolve().parent, os.W_OK):
        raise ValueError(f"cannot write {path}: it or its folder is read-only; write elsewhere")
    if not path.exists():
        return
    if not path.is_file():
        raise ValueError(f"cannot write {path}: it is a folder or a device; name a file")
    if any(path.samefile(source) for source in inputs):
        raise ValueError(
            f"{path} is an input, and inputs are never replaced; give the output another name"
        )
    if not force:
        raise ValueError(f"{path} exists; add --force to replace it, or give another name")
