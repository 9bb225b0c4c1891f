"""The kernel filter that tunes itself.

`state` says what it holds. `stream` and `neighbours` are the work of each sample. `regression`
fits a model to samples from the `ring`, `search` looks for its kernel, and `tuning` decides when.
"""

from tapwise.kernel.auto.filter import AutoKernelFilter

__all__ = ["AutoKernelFilter"]
