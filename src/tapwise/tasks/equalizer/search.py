"""Choosing among the ways to start an equalizer, and running the best over a whole recording."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import erfc

from tapwise.core.signals import Array
from tapwise.tasks.equalizer import design
from tapwise.tasks.equalizer.acquisition import Found, find_training
from tapwise.tasks.equalizer.blind import blind_starts
from tapwise.tasks.equalizer.loop import Equalizer, Link, Pass, run

_OPEN = 0.07  # the misfit of an open eye, over the squared spacing; chance gives 1/6 on a grid
_CLEAR = 0.045
_FEEDBACK_PAYS = 0.95
_BLIND_EXCERPT = 8192
_OVERLAP = 256
_POWER_BLOCK = 32
_QUIET = 0.1


class Design(NamedTuple):
    """An equalizer, and the pass over the symbols that it was designed on."""

    equalizer: Equalizer
    symbols: range
    delay: int
    done: Pass


def is_open(link: Link, misfit: float, limit: float = _OPEN) -> bool:
    """Whether symbols lie closer to the points than they would by chance."""
    constellation = link.constellation
    is_flat = constellation.is_real and not link.samples[:4096].imag.any()
    return misfit < limit * min(constellation.spacing**2, 3.0) / (1.5 if is_flat else 1)


def active_samples(link: Link) -> range:
    """The recording less any quiet before and after the signal."""
    block = _POWER_BLOCK * link.spacing
    pairs = link.samples[: len(link.samples) // block * block].view(float).reshape(-1, 2 * block)
    if not len(pairs):
        return range(len(link.samples))
    power = np.einsum("ij,ij->i", pairs, pairs)
    loud = np.flatnonzero(power >= _QUIET * np.sort(power)[-min(len(power), 8)])
    start, stop = (loud[0] + (loud[0] > 0)) * block, loud[-1] * block
    return range(
        start, len(link.samples) if loud[-1] == len(power) - 1 else max(stop, start + block)
    )


def best_design(link: Link) -> tuple[Design, bool]:
    """The best equalizer that can be found, and whether it rests on the training symbols."""
    active = active_samples(link)
    found = find_training(link) if not np.isnan(link.known).all() else None
    best, trained = None, False
    for best_so_far, anchored in _designs(link, found, active):
        if best is None or (not anchored, best_so_far.done.misfit) < (
            not trained,
            best.done.misfit,
        ):
            best, trained = best_so_far, anchored
        if is_open(link, best.done.misfit, _CLEAR) and (trained or found is None):
            break
    assert best is not None
    return _with_feedback_if_it_pays(link, best), trained


def _designs(link: Link, found: Found | None, active: range) -> Iterator[tuple[Design, bool]]:
    """Likely designs first, so that the search can stop early."""
    spacing = link.spacing
    if found is not None:
        stop = min(len(link.known), max((active.stop - found.delay) // spacing, found.symbols.stop))
        symbols = range(found.symbols.start, stop)[: design.EXCERPT]
        known = link.known[found.symbols.start : found.symbols.stop]
        phases = found.frequency * np.arange(len(known))
        for feedback in (False, True)[: 1 + bool(np.isnan(known).mean() < 0.1)]:
            start = design.fit(link, found.symbols, known, phases, found.delay, feedback=feedback)
            equalizer, done = design.settle(link, start, symbols, found.delay, trusted=len(known))
            yield (
                Design(equalizer, symbols, found.delay, done),
                found.sure or _agrees(link, done, symbols),
            )
        if (
            found.sure
            and np.count_nonzero(~np.isnan(known)) >= _OVERLAP
            and not np.isnan(known).any()
        ):
            return

    unaided = replace(link, known=np.full_like(link.known, np.nan))
    heard = range(-(-active.start // spacing), min(active.stop // spacing, len(link.known)))
    for start in blind_starts(unaided, heard[:_BLIND_EXCERPT]):
        symbols = heard[: design.EXCERPT]
        start, done = design.with_best_loop(unaided, start, symbols)
        delay = _strongest_path(link, done, symbols)
        equalizer, done = design.settle(unaided, start, symbols, delay, trusted=len(symbols))
        shift = delay // spacing  # symbol n is the one that arrives at about sample n · spacing
        blind = _shifted(link, Design(equalizer, symbols, delay, done), shift, 1)
        aligned = None if found is None else _aligned(link, blind)
        yield aligned or blind, aligned is not None


def _agrees(link: Link, done: Pass, symbols: range) -> bool:
    """Whether the eye is open beyond the training, which a chance match would not bring about."""
    fresh = np.isnan(link.known[symbols.start : symbols.stop]) & ~np.isnan(done.soft)
    errors = abs(done.soft - done.targets)[fresh] ** 2
    return is_open(link, errors.mean() if len(errors) else done.misfit) and is_open(
        link, done.misfit
    )


def _strongest_path(link: Link, done: Pass, symbols: range) -> int:
    side = 32 * link.spacing
    sent = done.targets * np.exp(1j * done.phases)
    return int(np.argmax(abs(sent.conj() @ link.regressors(-side, 2 * side + 1, symbols)))) - side


def _shifted(link: Link, old: Design, shift: int, turn: complex) -> Design:
    """The same equalizer with its symbols numbered `shift` higher and multiplied by `turn`."""
    start = old.symbols.start + shift
    skipped = max(-start, 0)
    symbols = range(start + skipped, min(old.symbols.stop + shift, len(link.known)))
    phase = old.equalizer.phase + skipped * old.equalizer.frequency - np.angle(turn)
    moved = shift * link.spacing
    equalizer = replace(old.equalizer, first=old.equalizer.first - moved, phase=float(phase))
    soft, targets, phases = (a[skipped:][: len(symbols)] for a in old.done[:3])
    done = Pass(soft * turn, targets * turn, phases - np.angle(turn), old.done.misfit)
    return Design(equalizer, symbols, old.delay - moved, done)


def _aligned(link: Link, blind: Design) -> Design | None:
    """Number and turn the symbols of a blind equalizer so that they match the training."""
    places = np.flatnonzero(~np.isnan(link.known))
    places = places[places < places[0] + design.EXCERPT // 2]
    pattern = np.nan_to_num(link.known[places[0] : places[-1] + 1])
    matches = np.correlate(np.nan_to_num(blind.done.soft), pattern, "full")
    peak, energy = int(np.argmax(abs(matches))), np.vdot(pattern, pattern).real
    if abs(matches[peak]) < 0.75 * energy:
        return None
    order = link.constellation.symmetry
    turn = np.exp(-2j * np.pi * np.round(np.angle(matches[peak]) * order / (2 * np.pi)) / order)
    shift = places[0] - (blind.symbols.start + peak - len(pattern) + 1)
    aligned = _shifted(link, blind, int(shift), turn)
    if not len(aligned.symbols):
        return None
    done = run(link, aligned.equalizer, aligned.symbols)
    return aligned._replace(done=done) if done.misfit < 1.5 * blind.done.misfit + 1e-3 else None


def _with_feedback_if_it_pays(link: Link, old: Design) -> Design:
    if len(old.equalizer.feedback) or old.done.misfit == np.inf:
        return old
    start = design.refit(link, old.done, old.symbols, old.delay, feedback=True)
    if not len(start.feedback):
        return old
    equalizer, done = design.with_best_loop(link, start, old.symbols)
    # A wrong decision comes back as an error that later decisions hide, so it is reckoned apart.
    gap = link.constellation.spacing
    wrong = 2 * erfc(gap / 2 / np.sqrt(done.misfit + 1e-30))
    spread = wrong * gap**2 * np.sum(abs(equalizer.feedback) ** 2)
    if done.misfit + spread > _FEEDBACK_PAYS * old.done.misfit:
        return old
    return old._replace(equalizer=equalizer, done=done)


def run_whole(link: Link, equalizer: Equalizer, start: int) -> tuple[Array, Array]:
    """The soft value and carrier phase of every symbol; the equalizer's phase is at `start`."""
    done = run(link, equalizer, range(start, len(link.known)))
    soft, phases = _polished(link, done)
    if not start:
        return soft, phases
    # The loop cannot run backwards, so the head is run afresh and turned to match where they meet.
    head = range(min(start + _OVERLAP, len(link.known)))
    early, early_phases = _polished(link, run(link, with_best_phase(link, equalizer, head), head))
    order = link.constellation.symmetry
    match = np.nansum(soft[: len(head) - start] * early[start:].conj())
    angle = 2 * np.pi * np.round(np.angle(match) * order / (2 * np.pi)) / order
    early_phases += phases[0] - early_phases[start]
    return np.r_[early[:start] * np.exp(1j * angle), soft], np.r_[early_phases[:start], phases]


def with_best_phase(link: Link, equalizer: Equalizer, symbols: range) -> Equalizer:
    """Find the carrier's phase anew. Of phases that fit alike, the nearest to the old is taken."""
    turns = np.angle(np.exp(2j * np.pi * np.arange(32) / 32))
    trials = [replace(equalizer, phase=equalizer.phase + turn) for turn in turns]
    misfits = np.array([run(link, trial, symbols[:_OVERLAP]).misfit for trial in trials])
    return trials[np.argmin(misfits * (1 + 0.01 * abs(turns)))]


def _polished(link: Link, done: Pass) -> tuple[Array, Array]:
    turns = design.hindsight(done)
    square = turns * turns  # the turns are small, so a series does for the exponential
    unturn = (1 - square * (0.5 - square / 24)) + 1j * (turns * (square / 6 - 1))
    return done.soft * unturn, done.phases + turns
