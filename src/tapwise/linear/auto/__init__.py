"""The linear filter with nothing to tune."""

from tapwise.linear.auto.filter import AutoFilter

__all__ = ["AutoFilter"]
