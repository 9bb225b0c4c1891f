"""MATLAB files. Numeric variables of one length are the signals, and the rest are kept."""

import copy
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import scipy.io

from tapwise.files.clock import find_clocks
from tapwise.files.outputs import Outputs
from tapwise.files.recording import Array, Edit, Recording, check_size
from tapwise.files.selection import name_key

_RATE_NAME = re.compile(r"(.*\.)?(fs|sr|s?rate|sampl(e|ing)_?(rate|freq(uency)?))", re.IGNORECASE)
_STEP_NAME = re.compile(r"(.*\.)?(Ts|dt|[sS]ampl(e|ing)_?([tT]ime|[iI]nterval|[pP]eriod))")
_CLASSES = {"double": np.float64, "single": np.float32, "logical": bool}
_HDF5_VERSION = 2
_LONGEST_NAME = 63


class MatlabRecording(Recording):
    """A vector is one column. A matrix ``m`` gives ``m_1``, ``m_2``...; its longer axis is time."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            is_hdf5 = scipy.io.matlab.matfile_version(file)[0] == _HDF5_VERSION
            loaded, lost = _load_hdf5(path) if is_hdf5 else (_load(file), [])
        self.variables = {name: v for name, v in loaded.items() if not name.startswith("__")}
        self._lost = lost
        self._matrices = {name: holder[key] for name, holder, key in _matrices(self.variables)}
        length = max((max(matrix.shape) for matrix in self._matrices.values()), default=0)
        if length < 2:
            raise ValueError(
                f"{path} holds no numeric vector or matrix; convert tables with table2array"
            )
        self._take(path, length)

    def focus(self, names: Sequence[str]) -> None:
        lengths = {name_key(name): max(matrix.shape) for name, matrix in self._matrices.items()}
        keys = [re.sub(r"_\d+$", "", k) if k not in lengths else k for k in map(name_key, names)]
        named = {lengths[key] for key in keys if lengths.get(key, 0) > 1}
        if len(named) > 1:
            raise ValueError(
                f"{self.path} has {', '.join(names)} in different lengths; cut them to one"
            )
        if named - {self.length}:
            self._take(self.path, named.pop())

    def _take(self, path: Path, length: int) -> None:
        matrices, lost = self._matrices, self._lost
        signals = {name: _upright(m) for name, m in matrices.items() if max(m.shape) == length}
        check_size(path, length, sum(matrix.shape[1] for matrix in signals.values()))
        self.homes = [(name, n) for name, m in signals.items() for n in range(m.shape[1])]
        names = [
            f"{name}_{n + 1}" if signals[name].shape[1] > 1 else name for name, n in self.homes
        ]
        super().__init__(path, names, length)
        self.arrays = {index: signals[name][:, n] for index, (name, n) in enumerate(self.homes)}
        scalars = {name: float(m.real.item()) for name, m in matrices.items() if m.size == 1}
        scalars = {name: value for name, value in scalars.items() if 0 < value < np.inf}
        rates = [value for name, value in scalars.items() if _RATE_NAME.fullmatch(name)]
        steps = [value for name, value in scalars.items() if _STEP_NAME.fullmatch(name)]
        self.rate = rates[0] if rates else float(f"{1 / steps[0]:.12g}") if steps else None
        if lost:
            self.notes.append(f"Only numbers are read from {path}, so not {', '.join(lost)}.")
        find_clocks(self)


read = MatlabRecording


def write(path: Path, edit: Edit, outputs: Outputs) -> None:
    """Keep the variables of a MATLAB source; otherwise write one variable for each column."""
    source = edit.source
    variables = _updated(source, edit) if isinstance(source, MatlabRecording) else _fresh(edit)
    with outputs.scratch(path).open("wb") as file:
        try:
            scipy.io.savemat(file, variables, oned_as="column", long_field_names=True)
        except (TypeError, scipy.io.matlab.MatWriteError) as problem:
            raise ValueError(f"cannot write {path} ({problem}); write a .npy file") from problem


def _matrices(variables: Any, prefix: str = "") -> Iterator[tuple[str, Any, str]]:
    """The name, holder and key of each numeric matrix, looking inside structures."""
    for key in variables if isinstance(variables, dict) else variables.dtype.names:
        value = variables[key]
        if isinstance(value, dict):
            yield from _matrices(value, f"{prefix}{key}.")
        elif not isinstance(value, np.ndarray):
            continue
        elif value.dtype.names and value.size == 1:
            yield from _matrices(value.flat[0], f"{prefix}{key}.")
        elif value.dtype.kind in "iufc" and value.squeeze().ndim <= 2 and value.size:
            yield prefix + key, variables, key


def _upright(matrix: Array) -> Array:
    matrix = np.atleast_2d(matrix.squeeze())  # Simulink logs a vector as (channels, 1, samples)
    return matrix.T if matrix.shape[0] < matrix.shape[1] else matrix


def _load(file: BinaryIO) -> dict[str, Any]:
    variables = scipy.io.loadmat(file)
    # MATLAB stores whole numbers compactly. SciPy's option to undo that drops imaginary parts.
    for name, _, kind in scipy.io.whosmat(file):
        if kind in _CLASSES and variables[name].dtype.kind in "iu":
            variables[name] = variables[name].astype(_CLASSES[kind])
    return variables


def _load_hdf5(path: Path) -> tuple[dict[str, Any], list[str]]:
    """The numeric variables of a version 7.3 file, and the names of the others."""
    import h5py

    lost = []

    def load(group: Any) -> dict[str, Any]:
        variables: dict[str, Any] = {}
        for name, node in group.items():
            kind = node.attrs.get("MATLAB_class", b"")
            if kind == b"struct":
                variables[name] = load(node)
            elif isinstance(node, h5py.Dataset) and re.match(rb"double|single|u?int", kind):
                values = node[()].T
                variables[name] = (
                    values["real"] + 1j * values["imag"] if values.dtype.names else values
                )
            elif not name.startswith("#"):
                lost.append(name)
        return variables

    with h5py.File(path) as file:
        return load(file), lost


def _updated(source: MatlabRecording, edit: Edit) -> dict[str, Any]:
    variables = copy.deepcopy(source.variables)
    places = {name: (holder, key) for name, holder, key in _matrices(variables)}
    for index, values in edit.changed.items():
        name, number = source.homes[index]
        holder, key = places[name]
        if holder[key].dtype.kind in "iu":
            holder[key] = holder[key].astype(np.float64)
        _upright(holder[key])[:, number] = values
    return variables


def _fresh(edit: Edit) -> dict[str, Any]:
    variables: dict[str, Any] = {}
    for index, name, cells in edit.table(pairs=False):
        name = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
        name = (name if name[:1].isalpha() else f"x{name}")[:_LONGEST_NAME]
        while name in variables:
            name = f"{name[: _LONGEST_NAME - 5]}_{index + 1}"
        if not isinstance(cells, np.ndarray):
            cells = cells.to_numpy()
        if cells.dtype.kind not in "biufc":
            cells = np.array(["" if cell is None else str(cell) for cell in cells], object)
        variables[name] = cells
    if edit.rate is not None:
        variables.setdefault("fs", float(edit.rate))
    return variables
