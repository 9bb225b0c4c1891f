"""Cancelling a loudspeaker's echo in a microphone."""

from tapwise.linear.echo.canceller import EchoCanceller

__all__ = ["EchoCanceller"]
