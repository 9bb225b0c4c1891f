"""The kernel filter that tunes itself.

`state` says what it holds, `stream` is the work of each sample, `regression` fits one model to
past samples, `tuning` decides what to fit and when, and `filter` joins them.
"""

from tapwise.kernel.auto.filter import AutoKernelFilter

__all__ = ["AutoKernelFilter"]
