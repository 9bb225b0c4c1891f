"""Long filters that learn a block at a time in the frequency domain."""

from tapwise.linear.frequency.filters import FDAF, FrequencyKalman

__all__ = ["FDAF", "FrequencyKalman"]
