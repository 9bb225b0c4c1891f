"""Spectral lines, which `remove_hum` and `enhance` both follow.

A line is a slowly varying complex amplitude on a `carrier`. The signal is shifted down by the
carrier, `smoothing` finds how fast the amplitude changes, and `locking` moves the carrier onto
the line. `mains` finds and follows the lines of hum; `ridges` and `tones` those of any tone.
"""
