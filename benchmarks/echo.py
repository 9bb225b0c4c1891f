"""Echo cancellation beside SpeexDSP: quality, recovery and speed.

python -m benchmarks.echo FOLDER [recordings] [rooms] [suppressor] [recovery] [speed]

FOLDER holds the recordings that docs/echo.md lists.
"""

import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import soxr

import tapwise as tw
from benchmarks import echo_scoring as scoring
from benchmarks.echo_rooms import TROUBLES, simulated_call
from benchmarks.echo_scoring import Call, decibels, linear_scores, speex
from benchmarks.harness import best_times, print_table, python_peer
from tapwise.synthetic import rooms

HELD_OUT_SEEDS = (101, 102, 103)  # the defaults were chosen on seeds 0 and 1


def whole(speaker: np.ndarray, mic: np.ndarray, rate: int, **options: bool) -> np.ndarray:
    return tw.cancel(mic, reference=speaker, rate=rate, **options).clean


live = partial(whole, causal=True)
CANCELLERS = {"SpeexDSP": speex, "live": live, "whole recording": whole}


def cell(scores: np.ndarray) -> str:
    return " / ".join(f"{score:.1f}" for score in scores)


def compare(title: str, groups: dict[str, list[Call]]) -> None:
    scores = np.array(
        [
            [
                [linear_scores(canceller, call) for canceller in CANCELLERS.values()]
                for call in calls
            ]
            for calls in groups.values()
        ]
    )[..., [0, 2]]
    means = [*zip(groups, scores.mean(axis=1), strict=True), ("mean", scores.mean(axis=(0, 1)))]
    rows = [[name, *map(cell, row)] for name, row in means]
    rows.append(["least lead", None, *map(cell, (scores - scores[:, :, :1]).min(axis=(0, 1))[1:])])
    print_table(f"{title}: ERLE / double-talk SDR, dB", ["", *CANCELLERS], rows)


def recordings(folder: Path) -> None:
    compare("Real recordings", {call.name: [call] for call in scoring.recorded_calls(folder)})


def simulated_rooms(folder: Path) -> None:
    if python_peer("pyroomacoustics"):
        calls = {t: [simulated_call(folder, t, seed) for seed in HELD_OUT_SEEDS] for t in TROUBLES}
        compare("Simulated rooms", calls)
        rows = [
            [name, cell(np.mean([linear_scores(run, c) for c in calls["distortion"]], 0)[[0, 2]])]
            for name, run in (
                ("live", partial(live, nonlinear=True)),
                ("whole recording", partial(whole, nonlinear=True)),
            )
        ]
        print_table("Distortion, with nonlinear=True", ["", "ERLE / SDR"], rows)


def suppressor(folder: Path) -> None:
    calls = scoring.recorded_calls(folder)
    rows = []
    for name, canceller in (CANCELLERS | {"SpeexDSP": partial(speex, frame=256)}).items():
        run = partial(canceller, suppress=True)
        rows.append([name, *np.mean([scoring.suppressor_scores(run, c) for c in calls], axis=0)])
    print_table("With suppression, dB", ["", "ERLE", "SDR", "near talker's level"], rows)


def recovery(folder: Path) -> None:
    """ERLE in the third second after the path and delay both jump, and harm with no echo."""
    rate, rows = 16_000, []
    male, female = (
        scoring.read_speech(folder / f"speech_{n}.wav", rate) for n in ("male", "female")
    )
    speaker, jump = np.tile(male, 2), len(male)
    room = scoring.read_speech(folder / "rir_living_room.wav", rate)
    paths = [room / np.linalg.norm(room), *(rooms.room_path(rate, seed) for seed in range(3))]
    third = slice(jump + 2 * rate, jump + 3 * rate)
    for name, canceller in CANCELLERS.items():
        erles = []
        for index, delays in enumerate([(500, 2100), (2400, 300), (800, 9000), (1000, 1100)]):
            before, after = map(rooms.echo, [speaker] * 2, (paths[index - 1], paths[index]), delays)
            mic = np.concatenate([before[:jump], after[jump:]]) / 8
            mic += 0.01 * mic.std() * np.random.default_rng(index).standard_normal(len(mic))
            erles.append(decibels(mic[third], canceller(speaker, mic, rate)[third]))
        harm = canceller(male[: len(female)], female, rate) - female
        rows.append([name, min(erles), None if canceller is speex else decibels(female, harm)])
    print_table("dB", ["", "worst ERLE 2-3 s after a jump", "SDR, unrelated reference"], rows)


def speed(folder: Path) -> None:
    real = scoring.recorded_calls(folder)
    rows = []
    for rate in (16_000, 48_000):
        calls = [
            [soxr.resample(s, call.rate, rate).astype("f") for s in (call.speaker, call.mic)]
            for call in real
        ]
        rows.append([f"{rate // 1000} kHz", *_speeds(calls, rate)])
    columns = ["SpeexDSP", "live", "ratio", "slowest frame, ms", "suppress=True", "whole recording"]
    print_table("ms of CPU for a second of sound", ["", *columns], rows)


def _speeds(calls: list[list[np.ndarray]], rate: int) -> list[float]:
    cuts = [range(rate // 100, len(mic), rate // 100) for _, mic in calls]
    framed = [
        list(zip(np.split(speaker, at), np.split(mic, at), strict=True))
        for (speaker, mic), at in zip(calls, cuts, strict=True)
    ]

    def in_frames(suppress: bool) -> None:
        for frames in framed:
            canceller = tw.EchoCanceller(rate, tail=scoring.TAIL_SECONDS, suppress=suppress)
            for speaker, mic in frames:
                canceller.adapt(speaker, mic)

    def frame_times() -> list[float]:
        times = []
        for frames in framed:
            canceller = tw.EchoCanceller(rate)
            for speaker, mic in frames:
                start = time.process_time()
                canceller.adapt(speaker, mic)
                times.append(time.process_time() - start)
        return times

    scale = 1000 * rate / sum(len(mic) for _, mic in calls)
    theirs, ours = best_times(lambda: [speex(*c, rate) for c in calls], partial(in_frames, False))
    others = best_times(
        partial(in_frames, True), lambda: [whole(*c, rate) for c in calls], rounds=1
    )
    slowest = 1000 * np.min([frame_times() for _ in range(3)], axis=0).max()
    return [scale * theirs, scale * ours, theirs / ours, slowest, *(scale * t for t in others)]


PARTS = {
    "recordings": recordings,
    "rooms": simulated_rooms,
    "suppressor": suppressor,
    "recovery": recovery,
    "speed": speed,
}

if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(PARTS):
        sys.exit(__doc__)
    if scoring.speex_library():
        for name in sys.argv[2:] or PARTS:
            PARTS[name](Path(sys.argv[1]))
