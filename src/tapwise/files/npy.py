"""NumPy arrays, mapped into memory."""

from pathlib import Path

import numpy as np

from tapwise.files.clock import find_clocks
from tapwise.files.outputs import Outputs
from tapwise.files.recording import Array, Edit, Recording, check_size


class ArrayRecording(Recording):
    """A vector or a matrix, whose longer axis is time; or a vector with named fields."""

    def __init__(self, path: Path) -> None:
        array = np.asarray(np.lib.format.open_memmap(path, mode="r"))
        fields = array.dtype.names
        shape = [size for size in array.shape if size != 1]
        if len(shape) > (1 if fields else 2):
            raise ValueError(f"{path} has shape {array.shape}; save it as (samples, columns)")
        matrix = array.reshape([*shape, 1, 1][:2])
        is_wide = 0 < matrix.shape[0] < matrix.shape[1]
        self._matrix = matrix.T if is_wide else matrix
        length, width = self._matrix.shape
        check_size(path, length, width)
        super().__init__(path, fields or [str(n + 1) for n in range(width)], length)
        self.numeric = [n for n in self.numeric if self.column(n).dtype.kind in "biufc"]
        if is_wide:
            self.notes.append(f"{path} has shape {array.shape}; its longer axis was taken as time.")
        find_clocks(self, stamps=self._stamps)

    def column(self, index: int) -> Array:
        matrix = self._matrix
        values = matrix[self.names[index]][:, 0] if matrix.dtype.names else matrix[:, index]
        # No other format holds long doubles.
        kind = {"g": "d", "G": "D"}.get(values.dtype.char) or values.dtype.newbyteorder("=")
        return values.astype(kind, copy=False)

    def _stamps(self, index: int) -> Array | None:
        times = self.column(index)
        return (times - times[0]) / np.timedelta64(1, "s") if times.dtype.kind in "mM" else None


read = ArrayRecording


def write(path: Path, edit: Edit, outputs: Outputs) -> None:
    """Write the numeric columns as one plain ``(n, columns)`` array."""
    array = np.stack([edit.column(index) for index in edit.numbers(clocks=True)], axis=1)
    with outputs.scratch(path).open("wb") as file:
        np.save(file, array)
