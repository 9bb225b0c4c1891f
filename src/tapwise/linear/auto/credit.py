"""How much of the mixture reaches the output.

A learner's latest updates carry the latest errors, so with a coloured reference it can echo a
coloured target that has nothing to do with that reference, and cancel a wanted signal. A true
path shows in two ways that an echo cannot. Its output explains the *news* in the target, the part
that the target's own past does not predict, which earns *credit*. And weights that are too old to
hold those errors still cancel the target, which is *proof*.
"""

from typing import Any

import numpy as np

from tapwise.core.compiling import part
from tapwise.linear.auto.layout import (
    HUGE,
    LATTICE_STAGES,
    NOW,
    SLOW,
    WARM_UP,
    WHOLE,
    Record,
    square,
)

HEADROOM = 8.0  # in power, over the target's peak
PROOF_MEMORY = 100.0  # in audited samples
REFUTED, PROVEN, CERTAIN = -0.1, 0.22, 0.5
LATTICE_MEMORY = 16.0  # short, to follow speech from sound to sound
LATTICE_SPIKE = 30.0
# Credit is in natural log odds.
CREDIT_RATE = 1.4
LEAP = 20.0  # the greatest ratio of powers that one sample can show
ECHO_PENALTY = 0.3  # for explaining the last sample's news
PRIOR_CREDIT = 2.0
LEAST_CREDIT, EXPOSED, MOST_CREDIT = -30.0, -20.0, 200.0
PROBATION = 5.0  # the further credit asked for at PROBATION_TIME, when the lattice is still young
PROBATION_TIME = 30.0


@part
def admit(c: Record, now: Record) -> Any:
    """The filter's output: the share of the mixture that its credit allows, kept in bounds.

    Unless proven weights vouch for it, an output far above the target's peak is an accident,
    and the further it is above, the less of it passes.
    """
    y, expected = c.admitted * now.mixture, c.peak
    for power in c.targets:
        expected = max(expected, power)
    if c.proven:
        expected = max(expected, square(now.outputs[NOW, SLOW, WHOLE]))
    excess = square(y) / (HEADROOM * expected)
    return y / excess if excess > 1 else y


@part
def prove(c: Record, old_output: Any, target: Any) -> None:
    """Follow how much of the target the slow learner's OLD weights cancel, from -1 to 1."""
    before, after = square(target), square(target - old_output)
    both = before + after
    if 1 / HUGE < both < HUGE:
        c.proof += ((before - after) / both - c.proof) / PROOF_MEMORY
    c.proven = c.proof > (REFUTED if c.proven else PROVEN)


@part
def weigh_credit(c: Record, target: Any, mixture: Any, careful: bool) -> bool:
    """Update the credit, and return whether it has just exposed the mixture as an echo."""
    noise = min(c.stage_power[LATTICE_STAGES - 1], c.noise)
    news, y = _whiten_by_target(c, target, mixture)
    earned = _evidence(news, y, noise) + c.proven
    if not careful:  # else the mixture is of OLD weights, which cannot echo
        earned -= ECHO_PENALTY * _evidence(c.last_news, y, noise)
    if c.proof > CERTAIN:  # a constant or a pure tone has no news but rounding errors
        earned = max(earned, 1.0)
    before, c.last_news = c.credit, news
    c.credit = min(max(before + earned, LEAST_CREDIT), MOST_CREDIT)

    # A short path is learned in a few samples, so those pass. The next are the least certain.
    age = c.learned / PROBATION_TIME
    probation = PROBATION * 4 * age / (1 + age) ** 2
    c.admitted = 1 / (1 + np.exp(probation - c.credit - PRIOR_CREDIT))
    return c.credit < EXPOSED <= before


@part
def _whiten_by_target(c: Record, target: Any, y: Any) -> tuple[Any, Any]:
    """Pass both through a lattice that removes what the target's own past predicts of it."""
    target_back, y_back = target, y
    rate = 1 / min(c.learned - WARM_UP + 2, LATTICE_MEMORY)
    for i in range(LATTICE_STAGES):
        old_target, old_y = c.backward[0, i], c.backward[1, i]
        c.backward[0, i], c.backward[1, i] = target_back, y_back
        k, power = c.reflection[i], c.stage_power[i]
        both = (square(target) + square(old_target)) / 2
        if 1 / HUGE < both < HUGE:  # Burg's estimate, on which a spike has a bounded effect
            weight = min(both, LATTICE_SPIKE * power) if power > 0 else both
            c.stage_power[i] += rate * (weight - power)
            step = rate * weight / c.stage_power[i]
            c.reflection[i] += step * (target * old_target.conjugate() * (1 / both) - k)
        target, target_back = target - k * old_target, old_target - k.conjugate() * target
        y, y_back = y - k * old_y, old_y - k.conjugate() * y
    return target, y


@part
def _evidence(news: Any, y: Any, noise: float) -> float:
    """The log odds that `y` is part of `news`. Half of it is tried, as young weights are noisy."""
    ratio = (noise + square(news)) / (noise + square(news - y / 2))
    return CREDIT_RATE * np.log(min(max(ratio, 1 / LEAP), LEAP)) if ratio > 0 else 0.0
