"""Following mains hum: one wandering phase for all channels, and an amplitude for each line."""

from dataclasses import dataclass

import numpy as np

from tapwise.core.signals import Array
from tapwise.core.threads import run_each
from tapwise.tasks.lines.carrier import Carrier, bridge
from tapwise.tasks.lines.locking import amplitude, lock
from tapwise.tasks.lines.survey import Sighting, folded, is_folded

_HOP_CYCLES = 4
_LEAST_KNOTS = 12
_LEADING_ORDERS = 8  # lines up to this order may lead the carrier from afar
_MOST_LEADERS = 8
_SPARE_ORDERS = 7  # tried beyond the highest line, since locking brings out faint ones
# Bandwidths of an amplitude, in radians a knot: 2 Hz and 0.25 Hz at 50 Hz. A line that did not
# stand out must keep to the carrier, or a wanted tone nearby would pass for it.
_WIDE, _NARROW = 1.0, 0.125
_APART = 0.06  # of the mains frequency: the least distance between two lines after folding
_LEAST_GAP_ROUNDS, _MOST_GAP_ROUNDS = 3, 12
_LEFT_IN_GAPS = 0.003  # the share of the amplitude that may still be missed


@dataclass
class Hum:
    """The hum of some channels."""

    rows: list[Array]
    carrier: Carrier
    orders: Array
    present: Array
    """``(channels, orders)``: which lines were found."""
    sounding: Array
    """At each knot of the carrier, whether any line is there."""


def follow_hum(rows: list[Array], gaps: list[Array], sighting: Sighting) -> Hum:
    """The hum in channels whose `gaps` are bridged. Those samples of `rows` are overwritten."""
    samples, frequency = len(rows[0]), sighting.frequency
    orders, stands_out = _orders(sighting)
    hop = _hop(frequency, orders[stands_out.any(axis=0)], samples)
    steady = Carrier.steady(frequency, samples, hop)
    usable = np.array([steady.usable(samples, missing) for missing in gaps])
    # At the Nyquist frequency a line meets its mirror image: it shows twice, and has no phase.
    mirrored = 0.5 - folded(orders * frequency) < _APART / 2 * frequency
    leads = stands_out & (orders <= max(_LEADING_ORDERS, orders[stands_out.any(axis=0)][0]))
    widest = np.where(leads, _WIDE, _NARROW)
    wander = np.zeros(len(steady.phase))

    def demodulate(wanted: Array) -> list[Array]:
        carrier = Carrier(steady.phase + wander, steady.hop)
        return run_each(
            lambda c: carrier.demodulate(rows[c], orders[wanted[c]]),
            len(rows),
            work=10.0 * samples * wanted.sum(),
        )

    def relock(wanted: Array, rounds: int) -> Array:
        wanted = wanted & ~mirrored & ~is_folded(orders, frequency)
        channel, column = np.nonzero(wanted)
        if not len(channel):
            return wander
        seen = np.concatenate(demodulate(wanted))
        clearest = np.argsort(-_clarity(seen) * orders[column])[:_MOST_LEADERS]
        seen, channel, column = seen[clearest], channel[clearest], column[clearest]
        better = wander
        for _ in range(rounds):
            turned = seen * np.exp(1j * np.outer(orders[column], wander - better))
            better = lock(turned, orders[column], usable[channel], widest[channel, column], better)
        return better

    hums = [np.zeros(samples, row.dtype) for row in rows]
    present, sounding = np.zeros(stands_out.shape, bool), np.zeros(usable.shape, bool)
    # A folded line may land on another, so it is fitted to what the lines before it have left.
    groups = np.split(np.arange(len(orders)), np.flatnonzero(is_folded(orders, frequency)))

    def fit(c: int) -> None:
        carrier = Carrier(steady.phase + wander, steady.hop)
        hums[c][:], sounding[c] = 0, False
        for group in groups:
            seen = carrier.demodulate(rows[c] - hums[c] if group[0] else rows[c], orders[group])
            for row, k in zip(seen, group, strict=True):
                row[:] = amplitude(row, usable[c], widest[c, k]) / (2 if mirrored[k] else 1)
            present[c, group] = there = seen.any(axis=1)
            sounding[c] |= seen.any(axis=0)
            carrier.add(seen[there], orders[group][there], hums[c])

    wander = relock(leads, 2)
    for rounds_left in range(max(_gap_rounds(missing, hop) for missing in gaps), -1, -1):
        wander = relock(stands_out, 1)
        run_each(fit, len(rows), work=20.0 * samples * present.size)
        for row, hum, missing in zip(rows, hums, gaps, strict=True):
            if rounds_left and len(missing):  # the hum goes on through a gap; the rest is bridged
                rest = row - hum
                bridge(rest, missing)
                row[missing] = rest[missing] + hum[missing]
    return Hum(
        hums, Carrier(steady.phase + wander, steady.hop), orders, present, np.max(sounding, axis=0)
    )


def _gap_rounds(gaps: Array, hop: int) -> int:
    """Each round cuts what is missed of a line to the share of its samples that are gaps."""
    if not len(gaps):
        return 0
    shares = np.bincount(gaps // hop) / hop
    partly = shares[(shares > 0) & (shares < 1)]
    rounds = (
        np.log(_LEFT_IN_GAPS) / np.log(np.median(partly)) if len(partly) > len(shares) / 2 else 0
    )
    return int(np.clip(rounds, _LEAST_GAP_ROUNDS, _MOST_GAP_ROUNDS))


def _hop(frequency: float, orders: Array, samples: int) -> int:
    """Samples between knots, such that a null of the window falls on what is nearest to a line.

    That is the next harmonic, unless a line is so high that its mirror image is closer.
    """
    hop = np.clip(int(samples * frequency / _LEAST_KNOTS), 1, _HOP_CYCLES) / frequency
    to_image = 1 - 2 * folded(orders * frequency)
    nearest = to_image[to_image > _APART * frequency].min(initial=1)
    if nearest < frequency / 2 and samples * nearest > _LEAST_KNOTS:
        hop = max(2, round(2 * hop * nearest)) / (2 * nearest)
    return max(2, round(hop))


def _clarity(seen: Array) -> Array:
    """Roughly, each line's amplitude over that of its noise."""
    thinned = seen[:, 1:-1][:, : 3 * (seen.shape[1] // 3 - 1)].reshape(len(seen), -1, 3)
    thinned = thinned[:, :: 1 + thinned.shape[1] // 200]
    size, roughness = abs(thinned[..., 1]), abs(np.diff(thinned, 2)[..., 0])
    return size.mean(axis=1) / (roughness.mean(axis=1) + np.finfo(float).tiny)


def _orders(sighting: Sighting) -> tuple[Array, Array]:
    """The harmonics worth trying, and which of them stood out in each channel."""
    frequency, lines = sighting.frequency, sighting.lines
    highest = np.flatnonzero(lines.any(axis=0))[-1] + 1
    last = min(highest + highest // 2 + _SPARE_ORDERS, lines.shape[1])
    orders: list[int] = []
    for order in range(1, last + 1):
        # Past the Nyquist frequency a harmonic lands among wanted sounds, so it must stand out.
        taken = folded(frequency * np.array([0, *orders]))
        is_apart = abs(taken - folded(order * frequency)).min() > _APART * frequency
        if not is_folded(order, frequency) or (is_apart and lines[:, order - 1].any()):
            orders.append(order)
    return np.array(orders), lines[:, np.array(orders) - 1]
