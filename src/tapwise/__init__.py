"""Adaptive filters that tune themselves.

Every public name is loaded on first use, so importing the package costs next to nothing.
Each subpackage lists its own names in its ``__init__.pyi``.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tapwise.core import *  # noqa: F403
    from tapwise.files import *  # noqa: F403
    from tapwise.kernel import *  # noqa: F403
    from tapwise.linear import *  # noqa: F403
    from tapwise.subspace import *  # noqa: F403
    from tapwise.svm import *  # noqa: F403
    from tapwise.tasks import *  # noqa: F403
else:
    _PACKAGES = ("core", "linear", "kernel", "subspace", "svm", "tasks", "files")
    _HOMES = {
        name: package
        for package in (import_module(f"tapwise.{package}") for package in _PACKAGES)
        for name in package.__all__
    }
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'tapwise' has no attribute {name!r}")
        return globals().setdefault(name, getattr(_HOMES[name], name))

    def __dir__() -> list[str]:
        return __all__


__version__ = "0.1.0"
