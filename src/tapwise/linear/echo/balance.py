"""Bringing loudspeaker channels to one level, so that their units do not matter."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tapwise.core.compiling import compiled_in_place
from tapwise.core.signals import Array

_UNEVEN = 4.0  # a ratio of energies that is worth putting right


@dataclass(slots=True)
class Balance:
    """What each channel is multiplied by, and the energy that it has had so far at that scale."""

    scales: Array
    energies: Array

    @classmethod
    def empty(cls, channels: int) -> Self:
        """A balance that changes nothing."""
        return cls(np.ones(channels), np.zeros(channels))

    def take(self, played: Array, start: int, stop: int) -> bool:
        """Scale new samples in place. Return whether the channels have become uneven."""
        return _take(played, start, stop, self.scales, self.energies)

    def level(self, anchor: int) -> Array:
        """Match every channel that has sounded to `anchor`, and return the gains that did it."""
        wanted = self.energies[anchor] or self.energies.max()
        gains = np.sqrt(wanted) / np.sqrt(np.where(self.energies > 0, self.energies, wanted))
        self.scales *= gains
        self.energies[self.energies > 0] = wanted
        return gains


@compiled_in_place
def _take(played: Array, start: int, stop: int, scales: Array, energies: Array) -> bool:
    least, most = np.inf, 0.0
    for channel in range(len(played)):
        now, before = played[channel, start:stop], played[channel, start - 1 :]
        for i in range(len(now)):
            now[i] *= scales[channel]
        energy = energies[channel]
        for i in range(len(now)):
            energy += (now[i] - before[i]) ** 2  # of differences, since an offset is no sound
        energies[channel] = energy
        if energy > 0:
            least, most = min(least, energy), max(most, energy)
    return most > _UNEVEN * least
