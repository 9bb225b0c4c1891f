"""The engine of `cancel` for rooms: long paths behind a delay that drifts and jumps."""

GAP_SECONDS = (0.01, 0.25)
"""A gap in the reference spoils the primary from this long before the delay, for this long."""
