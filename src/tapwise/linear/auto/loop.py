"""The compiled loop of AutoFilter. `run` names the steps, and they follow in its order.

Throughout, ``c`` is the record `State.control`, ``now`` holds what is known of the present
sample, ``u`` is the regressor, and segment ``j`` is the weights from ``bounds[j]`` to
``bounds[j + 1]``. Expert ``[m, i]`` is learner ``m`` cut after ``i`` segments. A learner's
*doubt* is the variance that it expects of its own output. Every constant is a pure number or a
count of samples, so the signals' units do not matter.

The steps share one file because Numba's cache overlooks edits to a callee in another.
"""

from functools import cache
from typing import Any

import numpy as np

from tapwise.core.compiling import compiled_in_place, part
from tapwise.core.signals import Array

Record = Any
index = np.uintp  # an unsigned index needs no test for wrapping round, so its loop vectorizes

FAST, SLOW, HEAD = range(LEARNERS := 3)
NOW, RECENT, OLD = range(AGES := 3)  # of the weights; OLD are one to two AGE_PERIODs behind
LIVE, AUDIT = range(2)  # the two watches for coloured noise
SLOTS = 32  # room for every length
WHOLE = SLOTS - 1  # the slot of a learner's uncut output
HEAD_TAPS, HEAD_WEIGHTS = 32, 48  # limits, as the head's cost grows with the square of its size
HUGE = 1e150  # samples of more power are not learned: products of them would overflow

# Periods, in samples.
WARM_UP = 3
UPKEEP_PERIOD = 16
AGE_PERIOD = 64
DROP_PERIOD = 256
# The reference.
WHITENING = 0.75  # the share of its colour that is taken out; all of it would amplify the noise
REFERENCE_MEMORY = 8000.0
SPIKE = 200.0  # no sample counts for more than this many times the usual level
# The guard.
GUARD = 10.0  # the most doubt allowed, over the target's peak power
JUMP = 100.0  # a fast learner this far past that shows a jump in the reference's level
SIGNIFICANT = 1000.0  # a squared weight this far above its variance is surely no accident
PROVEN = 0.6  # if the slow learner has had this much trust of late
STANDING_MEMORY = 2000.0
PEAK_DECAY = 1e-4
# The noise.
NOISE_RATE = 0.1
GAUSSIAN_BALANCE = 0.344  # the mean of e² / (e² + 1) for a standard Gaussian e
FLOOR_RISE = 1e-4
NEAR_FLOOR = 10.0
LIVE_MEMORY = 1000.0
LIVE_LIMIT = 0.5
AUDIT_MEMORY = 300.0  # in audits, of which each UPKEEP_PERIOD has one
AUDIT_LIMIT = 0.3
CAREFUL_SPELL = 4000.0
# The experts.
SWITCH = 3e-4  # the chance in each sample that another expert becomes the right one
CAREFUL_SWITCH = 1e-5
LEAST_SWITCH = 1e-6  # the share of that chance left while the reference is too weak to tell
WIDTH = 3.0
CAREFUL_WIDTH = 30.0
LEAST_FIT = 0.003  # so an impulse that happens to match a bad expert does not crown it
BEATEN = 0.05  # a learner with less than this share of another's trust has lost to it
# The learners.
FAST_DOUBT = 8.0  # over the noise; the same as an NLMS step of 8/9
PAUSE = 0.3  # below this share of its usual level, the reference earns a smaller step
LEAST_STEP = 0.01
OUTLIER = 8.0  # a squared error of this many times the noise gets half the weight
DOUBT_SLACK = 4.0
SHRINK = 0.7  # under 1, because one variance for a segment overstates what has been learned
SLOW_START = 0.01  # this and the next three are shares of the fast learner's variance
HEAD_START = 10.0
HEAD_RESTART = 1.0
HEAD_DRIFT = 1e-4
TAIL = 0.01  # the prior power of taps that show none
LOSING = 0.01  # with less trust, the fast learner is pulled to the leader
PULL = 8.0  # the pull's time constant is then about twice the length
LOST = 30.0  # a squared error this far above the filter's latest is too large to learn from
SEARCH = 2.0  # this and the next are in multiples of max_taps
SEARCH_PERIOD = 32.0


@cache
def workspace(number: np.dtype[Any]) -> np.dtype[Any]:
    """The type of the record ``now``. Its size is fixed, or each size would be compiled anew."""
    return np.dtype(
        [
            ("outputs", number, (AGES, LEARNERS, SLOTS)),
            ("energy", "f8", (SLOTS,)),  # of the whitened reference in each segment
            ("doubt", "f8", (LEARNERS,)),
            ("head_input", number, (HEAD_WEIGHTS,)),
            ("head_direction", number, (HEAD_WEIGHTS,)),
        ]
    )


@compiled_in_place
def run(
    control: Array,
    weights: Array,
    covariance: Array,
    decorrelator: Array,
    bounds: Array,
    line: Array,
    even_line: Array,
    d: Array,
    output: Array,
    trace: Array,
    scratch: Array,
    direction: Array,
    faintest: float,
    pause_at: int,
) -> int:
    """Filter and learn until the block ends or `pause_at` samples of the stream are learned.

    Return the number of samples taken. `even_line` is `line` with its channels decorrelated,
    and a reference of less energy than `faintest` is silence.
    """
    c, now, channels = control[0], scratch[0], len(decorrelator)
    for n in range(len(d)):
        start = (len(d) - 1 - n) * channels
        u, even, target = line[start:], even_line[start:], d[n]
        careful = c.learned < c.careful_until
        judged = OLD if careful else NOW
        auditing = c.learned % UPKEEP_PERIOD < 2  # an audit needs two samples in a row

        _whiten(c, bounds, channels, even, direction)
        _aim_head(now, covariance, u)
        for _ in range(2):  # again if the guard has changed the weights
            for age in range(NOW, AGES if careful or auditing else RECENT, OLD):
                _run_experts(c, now, weights, age, bounds, u, direction)
            heard = _total_doubts(c, now)
            if not _guard(c, now, weights, covariance, decorrelator, bounds):
                break
        output[n] = y = _mix(c, now.outputs[NOW], len(bounds))

        # A gap fails these tests, and a target of exactly 0 is taken for a muted one.
        squared = _square(target - y)
        if target != 0 and squared < HUGE and faintest * (1 + np.sqrt(squared)) < heard < HUGE:
            c.learned += 1
            loudest = _track_noise(c, _square(target), squared)
            _track_reference_colour(c, channels, u, even)
            if c.noise > 0:
                _watch_noise_colour(c, now.outputs, judged, auditing, target)
                _judge(c, now.outputs[judged], len(bounds), target, y, careful, loudest)
                _choose_length(c)
                _adapt_segments(c, now, weights[NOW], bounds, direction, target)
                _adapt_head(c, now, weights[NOW, HEAD], covariance, target)

                loosening = HEAD_START if c.learned == WARM_UP else 0.0
                if c.trust[SLOW] < BEATEN * c.trust[FAST]:
                    loosening += HEAD_RESTART * (c.trust[HEAD] < BEATEN * c.trust[FAST])
                    _restart_slow(c, weights, judged, bounds)
                if c.learned < AGE_PERIOD or c.learned % UPKEEP_PERIOD == 0:
                    _shape_profile(c, weights[NOW, FAST], bounds, channels)
                if c.learned % UPKEEP_PERIOD == 0:
                    _set_reach(c, weights, bounds, channels)
                    _rescue(c, now, weights, bounds, target, loudest)
                    _pull_fast(c, weights[NOW], bounds)
                    loosening += UPKEEP_PERIOD * HEAD_DRIFT
                if loosening > 0:
                    _loosen_head(c, covariance, decorrelator, bounds, loosening)
                if c.learned % AGE_PERIOD == 0:
                    _age(c, weights, bounds)

        if len(trace):
            trace[n, 0] = bounds[max(c.length, 1)] // channels
            trace[n, 1] = np.sqrt(c.noise)
        if c.learned == pause_at:
            return n + 1
    return len(d)


@part
def _square(value: Any) -> float:
    real, imag = np.float64(value.real), np.float64(value.imag)
    return real * real + imag * imag


@part
def _set(weights: Array, learner: int, k: int, value: Any) -> None:
    weights[NOW, learner, k] = weights[RECENT, learner, k] = weights[OLD, learner, k] = value


@part
def _padded(lengths: int) -> int:
    """Rounded up to whole vectors. A loop to the constant SLOTS would not be vectorized."""
    return (lengths + 7) // 8 * 8


# The output.


@part
def _whiten(c: Record, bounds: Array, channels: int, u: Array, z: Array) -> None:
    """Find the direction `z` in which the fast and slow weights move.

    It is `u` times the inverse covariance of a first-order autoregression with the pole ``a``.
    Each segment has a matrix of its own, so that none has a negative energy.
    """
    colour = c.reference_colour
    correlation = colour * (2 / (1 + _square(colour)))  # exact for real Gaussian signals
    a = correlation * (WHITENING * c.learned / (c.learned + 32))  # little, until it is known
    scale = 1 / (1 + _square(a) - 2 * (a * correlation.conjugate()).real)
    narrow = z.dtype.type
    middle, end, side = narrow((1 + _square(a)) * scale).real, narrow(scale).real, narrow(a * scale)
    step = index(channels)
    for k in range(step, index(bounds[c.reach[FAST]])):
        z[k] = middle * u[k] - side * u[k + step] - side.conjugate() * u[k - step]
    for j in range(c.reach[FAST]):
        for k in range(step):
            first, last = index(bounds[j]) + k, index(bounds[j + 1]) - step + k
            z[first] = end * u[first] - side * u[first + step]
            z[last] = end * u[last] - side.conjugate() * u[last - step] if last > first else u[last]


@part
def _aim_head(now: Record, covariance: Array, u: Array) -> None:
    """Find the direction in which the head's weights move, and its doubt."""
    given = now.head_input
    for k in range(len(covariance)):
        given[k] = u[k].conjugate()
    doubt = 0.0
    for i in range(len(covariance)):
        total = covariance.dtype.type(0)
        for k in range(len(covariance)):
            total += covariance[i, k] * given[k]
        now.head_direction[i] = total
        doubt += (total * u[i]).real
    now.doubt[HEAD] = doubt


@part
def _run_experts(
    c: Record, now: Record, weights: Array, age: int, bounds: Array, u: Array, z: Array
) -> None:
    """Find each expert's output and, in the same pass, each segment's energy."""
    w, outputs, zero = weights[age], now.outputs[age], u.dtype.type(0)
    fast_total = slow_total = head_total = outputs.dtype.type(0)
    for j in range(c.reach[FAST]):
        outputs[FAST, j], outputs[SLOW, j] = fast_total, slow_total
        fast, slow, energy = zero, zero, zero.real
        for k in range(index(bounds[j]), index(bounds[j + 1])):
            fast += w[FAST, k] * u[k]
            slow += w[SLOW, k] * u[k]
            energy += (z[k] * u[k].conjugate()).real
        fast_total, slow_total, now.energy[j] = fast_total + fast, slow_total + slow, energy
    for j in range(index(c.reach[FAST]), index(SLOTS)):
        outputs[FAST, j], outputs[SLOW, j] = fast_total, slow_total
    for j in range(c.reach[HEAD]):
        outputs[HEAD, j] = head_total
        for k in range(index(bounds[j]), index(bounds[j + 1])):
            head_total += w[HEAD, k] * u[k]
    for j in range(index(c.reach[HEAD]), index(SLOTS)):
        outputs[HEAD, j] = head_total


@part
def _total_doubts(c: Record, now: Record) -> float:
    """Sum the fast and slow learners' doubts over the segments, and return the whole energy."""
    fast = slow = heard = 0.0
    for j in range(c.reach[FAST]):
        fast += c.variance[FAST, j] * now.energy[j]
        slow += c.variance[SLOW, j] * now.energy[j]
        heard += now.energy[j]
    now.doubt[FAST], now.doubt[SLOW] = fast, slow
    return heard


@part
def _guard(
    c: Record, now: Record, weights: Array, covariance: Array, decorrelator: Array, bounds: Array
) -> bool:
    """Rein in any learner whose doubt dwarfs the target, and return whether there was one.

    Weights learned from a faint reference are mostly noise, and would roar when it comes back.
    The slow learner falls back on its significant weights, and the others on the slow learner.
    A negative doubt means that rounding has spoilt the head's covariance, which starts again.
    """
    limit, channels, acted = GUARD * c.peak, len(decorrelator), False
    proven = c.slow_standing > PROVEN
    if now.doubt[FAST] > JUMP * limit and not proven:  # its own variance may say too little
        now.doubt[SLOW] = now.doubt[FAST]
    for m in (SLOW, FAST, HEAD):
        if 0 <= now.doubt[m] <= limit:
            continue
        kept, acted = limit / now.doubt[m] if now.doubt[m] > 0 else 0.0, True
        for j in range(c.reach[m]):
            for k in range(bounds[j], bounds[j + 1]):
                safe = weights[NOW, SLOW, k]
                variance = c.variance[SLOW, j] * decorrelator[k % channels, k % channels].real
                if m == SLOW and not (proven and _square(safe) > SIGNIFICANT * variance):
                    safe *= 0
                _set(weights, m, k, safe + kept * (weights[NOW, m, k] - safe))
            if m != HEAD:
                c.variance[m, j] *= kept
        if m == HEAD:
            now.doubt[HEAD] = limit if kept else 0.0
            for i in range(len(covariance)):
                now.head_direction[i] *= kept
                for k in range(len(covariance)):
                    covariance[i, k] *= kept
    return acted


@part
def _mix(c: Record, outputs: Array, lengths: int) -> Any:
    """Average the experts by belief. None reaches past the chosen length."""
    y, length = outputs.dtype.type(0), max(c.length, 1)
    for m in range(LEARNERS):
        longest = outputs[m, length]
        for i in range(_padded(lengths)):
            output = outputs[m, i]
            y += c.belief[m, i] * (output if i < length else longest)
    return y


# Levels and colours.


@part
def _track_noise(c: Record, target: float, error: float) -> float:
    """Follow the levels, given this sample's powers. Return the greatest of the latest errors.

    The noise level moves by bounded steps, so outliers count for little. It jumps only when all
    of the last 4 errors are above it, or all of the last 16 below.
    """
    t, targets, errors = index(c.learned), c.targets, c.errors
    targets[t % index(len(targets))], errors[t % index(len(errors))] = target, error
    least_target, least, loudest = target, error, error
    for k in range(index(len(targets))):
        least_target = min(least_target, targets[k])
        least = min(least, errors[(t - k) % index(len(errors))])
    for k in range(len(errors)):
        loudest = max(loudest, errors[k])
    if t == WARM_UP:  # the median of three, in case one is an outlier
        one, two = errors[1], errors[2]
        c.noise = c.peak = max(min(one, two), min(max(one, two), error))
    elif t > WARM_UP:
        if c.noise > 0:
            c.noise *= 1 + NOISE_RATE * (error / (error + c.noise) - GAUSSIAN_BALANCE)
        c.noise = min(max(c.noise, least), loudest)
    c.floor = min(c.noise, c.floor * (1 + FLOOR_RISE)) if c.floor > 0 else c.noise
    c.peak = max(c.peak * (1 - PEAK_DECAY), len(targets) * least_target)
    return loudest


@part
def _likeness(product: Any, both: float) -> Any:
    """How alike two samples are, from -1 to 1 at any level, given their product and powers."""
    return product * (2 / both) if 1 / HUGE < both < HUGE else 0.0


@part
def _track_reference_colour(c: Record, channels: int, u: Array, even: Array) -> None:
    both, product = 0.0, c.reference_colour * 0
    for k in range(channels):
        older = k + channels
        both += (even[k] * u[k].conjugate() + even[older] * u[older].conjugate()).real
        product += even[k] * u[older].conjugate()
    rate = 1 / min(c.learned, REFERENCE_MEMORY)
    c.reference_colour += rate * (_likeness(product, both) - c.reference_colour)


@part
def _watch_noise_colour(
    c: Record, outputs: Array, judged: int, auditing: bool, target: Any
) -> None:
    """Turn careful if the slow learner's residual is coloured.

    A fast learner can predict coloured noise from its own latest updates, win, and cancel the
    wanted signal. While careful, the experts are judged on OLD weights, which cannot do that.

    Such a winner whitens the live residual and so can hide, which the audit of OLD weights
    uncovers. That counts only near the noise floor: above it, colour means an unlearned path.
    """
    for watch in range(2 if auditing else 1):
        residual = target - outputs[OLD if watch == AUDIT else judged, SLOW, WHOLE]
        last, c.last_residual[watch] = c.last_residual[watch], residual
        likeness = _likeness(residual * last.conjugate(), _square(residual) + _square(last))
        if watch == LIVE:
            c.noise_colour[LIVE] += (likeness - c.noise_colour[LIVE]) * (1 / LIVE_MEMORY)
        elif c.learned % UPKEEP_PERIOD == 2:
            likeness *= c.noise < NEAR_FLOOR * c.floor
            c.noise_colour[AUDIT] += (likeness - c.noise_colour[AUDIT]) * (1 / AUDIT_MEMORY)
        if _square(c.noise_colour[watch]) > (AUDIT_LIMIT if watch == AUDIT else LIVE_LIMIT) ** 2:
            c.careful_until = c.learned + CAREFUL_SPELL


# Learning.


@part
def _judge(
    c: Record, outputs: Array, lengths: int, target: Any, y: Any, careful: bool, loudest: float
) -> None:
    """Update the beliefs by Bayes' rule, with a heavy-tailed likelihood."""
    signal = max(_square(y), _square(outputs[SLOW, WHOLE]))
    switch = (CAREFUL_SWITCH if careful else SWITCH) * (LEAST_SWITCH + signal / (signal + c.noise))
    width = CAREFUL_WIDTH * loudest if careful else WIDTH * c.noise
    fresh, total = switch / (LEARNERS * lengths), 0.0
    for m in range(LEARNERS):
        trust = 0.0
        for i in range(_padded(lengths)):
            prior = (1 - switch) * c.belief[m, i] + (fresh if i < lengths else 0.0)
            fit = width / (width + _square(target - outputs[m, i]))
            c.belief[m, i] = prior * (LEAST_FIT + fit * fit)
            trust += c.belief[m, i]
        c.trust[m] = trust
        total += trust
    scale = 1 / total
    for m in range(LEARNERS):
        c.trust[m] *= scale
        for i in range(_padded(lengths)):
            c.belief[m, i] *= scale
    c.slow_standing += (c.trust[SLOW] - c.belief[SLOW, 0] - c.slow_standing) / STANDING_MEMORY


@part
def _choose_length(c: Record) -> None:
    """Take the best length of the most trusted learner. While that is 0, search for a path."""
    leader = FAST if c.trust[FAST] >= c.trust[SLOW] else SLOW
    c.leader = leader = HEAD if c.trust[HEAD] > c.trust[leader] else leader
    length, most = 0, c.belief[leader, 0]
    for i in range(1, c.reach[leader] + 1):
        if c.belief[leader, i] > most:
            length, most = i, c.belief[leader, i]
    c.length = length
    if length == 0:
        c.search_began = c.learned


@part
def _gain(error: Any, noise: float, doubt: float) -> float:
    """The Kalman gain, less for an error that neither noise nor doubt explains."""
    surprise = _square(error) / (OUTLIER * noise + DOUBT_SLACK * doubt)
    return 1 / ((doubt + noise) * (1 + surprise * surprise))


@part
def _renew_fast_variance(c: Record, now: Record, bounds: Array) -> float:
    """Share a fixed doubt among the segments by the profile, and return that doubt."""
    energy = size = 0.0
    for j in range(c.reach[FAST]):
        energy += c.profile[j] * now.energy[j]
        size += c.profile[j] * (bounds[j + 1] - bounds[j])
    level = energy / size
    usual = c.reference_level if c.reference_level > 0 else level
    usual += (min(level, SPIKE * usual) - usual) / min(c.learned, REFERENCE_MEMORY)
    c.reference_level = usual
    doubt = FAST_DOUBT * c.noise * min(max(level / (PAUSE * usual), LEAST_STEP), 1.0)
    for j in range(c.reach[FAST]):
        c.variance[FAST, j] = c.profile[j] * (doubt / energy)
        if c.learned == WARM_UP:
            c.variance[SLOW, j] = SLOW_START * c.variance[FAST, j]
    return doubt


@part
def _adapt_segments(c: Record, now: Record, w: Array, bounds: Array, z: Array, target: Any) -> None:
    """Make the Kalman updates of the fast and slow learners, with one variance for a segment."""
    slow_error = target - now.outputs[NOW, SLOW, WHOLE]
    slow_gain = _gain(slow_error, c.noise, now.doubt[SLOW])
    fast_error = target - now.outputs[NOW, FAST, WHOLE]
    fast_gain = _gain(fast_error, c.noise, _renew_fast_variance(c, now, bounds))
    for j in range(c.reach[FAST]):
        first, stop = index(bounds[j]), index(bounds[j + 1])
        fast = z.dtype.type(c.variance[FAST, j] * fast_gain * fast_error)
        slow = z.dtype.type(c.variance[SLOW, j] * slow_gain * slow_error)
        for k in range(first, stop):
            direction = z[k].conjugate()
            w[FAST, k] += fast * direction
            w[SLOW, k] += slow * direction
        explained = c.variance[SLOW, j] * now.energy[j] * slow_gain / (stop - first)
        c.variance[SLOW, j] *= 1 - SHRINK * explained


@part
def _adapt_head(c: Record, now: Record, w: Array, covariance: Array, target: Any) -> None:
    """Make the Kalman update of the head learner, with its full covariance."""
    direction, error = now.head_direction, target - now.outputs[NOW, HEAD, WHOLE]
    gain = _gain(error, c.noise, now.doubt[HEAD])
    for i in range(len(covariance)):
        step = gain * direction[i]
        w[i] += step * error
        for k in range(len(covariance)):
            covariance[i, k] -= step * direction[k].conjugate()


# Upkeep.


@part
def _restart_slow(c: Record, weights: Array, judged: int, bounds: Array) -> None:
    """The system has changed: hand the slow learner what the fast one has, and search anew."""
    c.reach[SLOW] = reach = min(c.reach[FAST], max(c.reach[SLOW], c.length + 1))
    for k in range(index(bounds[reach])):
        _set(weights, SLOW, k, weights[judged, FAST, k])
    for j in range(reach):
        c.variance[SLOW, j] = c.variance[FAST, j]
    for i in range(len(bounds)):
        c.belief[FAST, i] /= 2
        c.belief[SLOW, i] += c.belief[FAST, i]
    c.slow_standing = 0
    c.search_began = c.learned


@part
def _shape_profile(c: Record, w: Array, bounds: Array, channels: int) -> None:
    """Give larger steps to segments with large weights, and to those just after them."""
    whole = 0.0
    for j in range(len(bounds) - 1):
        total = 0.0
        if j < c.reach[FAST]:
            for k in range(index(bounds[j]), index(bounds[j + 1])):
                total += _square(w[k])
        c.profile[j] = total * channels / (bounds[j + 1] - bounds[j])
        whole += total
    before = 0.0
    for j in range(len(bounds) - 1):
        density = c.profile[j] / whole if whole > 0 else 0.0
        c.profile[j] = np.sqrt(density + before + TAIL * (channels / bounds[j + 1]) ** 2)
        before = density


@part
def _set_reach(c: Record, weights: Array, bounds: Array, channels: int) -> None:
    """Adapt one segment past the length: grow at once, and shrink slowly.

    During a search, which also comes round regularly, the fast learner adapts every segment.
    """
    segments, max_taps = len(bounds) - 1, bounds[-1] // channels
    searching = (c.learned - c.search_began) % int(SEARCH_PERIOD * max_taps) < SEARCH * max_taps
    for m in (FAST, SLOW):
        wanted = segments if searching and m == FAST else min(max(c.length, 2) + 1, segments)
        reach = c.reach[m]
        for j in range(reach, wanted):
            c.variance[m, j] = c.variance[m, j - 1] / 2
        if wanted < reach and c.learned % DROP_PERIOD == 0:
            reach -= 1
            c.variance[m, reach] = 0
            for k in range(index(bounds[reach]), index(bounds[reach + 1])):
                _set(weights, m, k, weights.dtype.type(0))
        c.reach[m] = max(reach, wanted)


@part
def _rescue(
    c: Record, now: Record, weights: Array, bounds: Array, target: Any, loudest: float
) -> None:
    """Reset a learner that is so wrong that it would take every error for an outlier.

    The fast one takes the leading expert's weights, and can then restart the slow one. The head
    misses most of a long path, so it goes back to zero only if it is far worse than no filter.
    """
    unfiltered = 0.0
    for power in c.targets:
        unfiltered = max(unfiltered, power)
    for m in (FAST, HEAD):
        tolerated, taken = (loudest, bounds[c.length]) if m == FAST else (loudest + unfiltered, 0)
        if _square(target - now.outputs[NOW, m, WHOLE]) > LOST * tolerated:
            for k in range(bounds[c.reach[m]]):
                _set(weights, m, k, weights[NOW, c.leader, k] * (k < taken))


@part
def _pull_fast(c: Record, w: Array, bounds: Array) -> None:
    """Draw a losing fast learner to the leading expert, to meet a change from a good start."""
    if c.trust[FAST] < LOSING:
        leader, taken = c.leader, index(bounds[c.length])
        pull = w.dtype.type(PULL / (UPKEEP_PERIOD + taken)).real
        for k in range(taken):
            w[FAST, k] += pull * (w[leader, k] - w[FAST, k])
        for k in range(taken, index(bounds[c.reach[FAST]])):
            w[FAST, k] -= pull * w[FAST, k]


@part
def _loosen_head(
    c: Record, covariance: Array, decorrelator: Array, bounds: Array, share: float
) -> None:
    """Add process noise. Unlike a forgetting factor, it cannot wind the covariance up."""
    channels = len(decorrelator)
    for j in range(c.reach[HEAD]):
        for first in range(bounds[j], bounds[j + 1], channels):
            for k in range(channels):
                added = share * c.variance[FAST, j] * decorrelator[k, k].real
                covariance[first + k, first + k] += added


@part
def _age(c: Record, weights: Array, bounds: Array) -> None:
    for m in range(LEARNERS):
        for k in range(index(bounds[c.reach[m]])):
            weights[OLD, m, k] = weights[RECENT, m, k]
            weights[RECENT, m, k] = weights[NOW, m, k]
