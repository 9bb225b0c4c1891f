"""The compiled loop of AutoFilter: its steps, by name and in order. `layout` has the notation."""

import numpy as np

from tapwise.core.compiling import compiled_in_place
from tapwise.core.signals import Array
from tapwise.linear.auto import credit, experts, learning, levels, upkeep
from tapwise.linear.auto.layout import (
    AGE_PERIOD,
    AGES,
    FAST,
    HEAD,
    HUGE,
    NOW,
    OLD,
    RECENT,
    SLOW,
    UPKEEP_PERIOD,
    WARM_UP,
    WHOLE,
    square,
)

BEATEN = 0.05  # a learner with less than this share of another's trust has lost to it
# What is added to the head's covariance, as shares of the fast learner's variance.
HEAD_START = 10.0
HEAD_RESTART = 1.0
HEAD_DRIFT = 1e-4


@compiled_in_place
def run(
    control: Array,
    weights: Array,
    trend: Array,
    covariance: Array,
    decorrelator: Array,
    bounds: Array,
    scratch: Array,
    direction: Array,
    faintest: float,
    line: Array,
    even_line: Array,
    d: Array,
    output: Array,
    trace: Array,
    pause_at: int,
    pushed: bool,
) -> int:
    """Filter and learn until the block ends or `pause_at` samples of the stream are learned.

    Return the number of samples taken. `even_line` is `line` with its channels decorrelated,
    and a reference of less energy than `faintest` is silence. If `pushed`, the one sample has just
    been run with no target, and its output stands.
    """
    c, now, channels = control[0], scratch[0], len(decorrelator)
    for n in range(len(d)):
        start = (len(d) - 1 - n) * channels
        u, even, target = line[start:], even_line[start:], d[n]
        careful = c.learned < c.careful_until
        judged = OLD if careful else NOW
        auditing = c.learned % UPKEEP_PERIOD < 2  # an audit needs two samples in a row

        if not (pushed and now.awaits_target):
            experts.whiten(c, bounds, channels, even, direction)
            experts.aim_head(now, covariance, u)
            for _ in range(2):  # again if the guard has changed the weights
                for age in range(NOW, AGES if careful or auditing else RECENT, OLD):
                    experts.run_experts(c, now, weights, age, bounds, u, direction)
                experts.total_doubts(c, now)
                if not experts.guard(c, now, weights, covariance, decorrelator, bounds):
                    break
            now.mixture = experts.mix(c, now.outputs[NOW], len(bounds))
            now.judged_mixture = now.mixture
            if careful:
                now.judged_mixture = experts.mix(c, now.outputs[OLD], len(bounds))
            now.output = credit.admit(c, now)
        output[n], y, now.awaits_target = now.output, now.mixture, target != target

        # A gap fails these tests, and a target of exactly 0 is taken for a muted one.
        squared = square(target - y)
        if target != 0 and squared < HUGE and faintest * (1 + np.sqrt(squared)) < now.heard < HUGE:
            c.learned += 1
            loudest = levels.track_noise(c, square(target), squared)
            levels.track_reference_colour(c, channels, u, even)
            if c.noise > 0:
                exposed = credit.weigh_credit(c, target, now.judged_mixture, careful)
                if auditing:
                    credit.prove(c, now.outputs[OLD, SLOW, WHOLE], target)
                levels.watch_noise_colour(c, now.outputs, judged, auditing, target)
                learning.judge(c, now.outputs[judged], len(bounds), target, y, careful, loudest)
                learning.choose_length(c)
                learning.adapt_segments(c, now, weights[NOW], bounds, direction, target)
                learning.adapt_head(c, now, weights[NOW, HEAD], covariance, target)

                if exposed and not careful:
                    learning.distrust(c, len(bounds))
                loosening = HEAD_START if c.learned == WARM_UP else 0.0
                if c.trust[SLOW] < BEATEN * c.trust[FAST]:
                    loosening += HEAD_RESTART * (c.trust[HEAD] < BEATEN * c.trust[FAST])
                    upkeep.restart_slow(c, weights, trend, judged, bounds)
                if c.learned < AGE_PERIOD or c.learned % UPKEEP_PERIOD == 0:
                    upkeep.shape_profile(c, weights[NOW, FAST], bounds, channels)
                if c.learned % UPKEEP_PERIOD == 0:
                    upkeep.set_reach(c, weights, bounds, channels)
                    upkeep.rescue(c, now, weights, bounds, target, loudest)
                    upkeep.pull_fast(c, weights[NOW], bounds)
                    loosening += UPKEEP_PERIOD * HEAD_DRIFT
                if loosening > 0:
                    upkeep.loosen_head(c, covariance, decorrelator, bounds, loosening)
                if c.learned % AGE_PERIOD == 0:
                    upkeep.steer_slow(c, now, weights, trend, bounds)
                    upkeep.age_weights(c, weights, bounds)
            elif c.learned > WARM_UP:  # the mixture has been exact for a while
                c.credit, c.admitted = credit.MOST_CREDIT, 1.0

        if len(trace):
            trace[n, 0] = bounds[max(c.length, 1)] // channels
            trace[n, 1] = np.sqrt(c.noise)
        if c.learned == pause_at:
            return n + 1
    return len(d)
