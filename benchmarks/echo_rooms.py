"""Simulated calls: real speech through pyroomacoustics rooms, each with one kind of trouble."""

from pathlib import Path

import numpy as np
from scipy.signal import butter, fftconvolve, sosfilt

from benchmarks.echo_scoring import Call, read_speech
from tapwise.synthetic import rooms
from tapwise.synthetic.noises import coloured

TROUBLES = (
    *("none", "noise", "gated", "drift", "wander", "steps", "delay jump", "path jump"),
    *("both jump", "moving", "volume", "clipping", "distortion", "late", "stereo"),
    *("8 kHz", "44.1 kHz"),
)
RATES = {"8 kHz": 8000, "44.1 kHz": 44100}


def simulated_call(folder: Path, trouble: str, seed: int) -> Call:
    """A call of about 11 s. The seed draws the talker, room, delay, noise and trouble's size."""
    rng = np.random.default_rng([seed, TROUBLES.index(trouble)])
    rate = RATES.get(trouble, 16000)
    talkers = [folder / "speech_male.wav", *sorted(folder.glob("echo_single_*.wav"))]
    speaker = np.resize(read_speech(rng.choice(talkers), rate), 11 * rate)
    speaker *= 0.5 / np.max(np.abs(speaker))
    time = np.arange(len(speaker)) / rate
    later = time > rng.uniform(3.5, 6)

    first, second, nearby = _paths(rate, rng)
    played = rooms.overdriven(speaker, rng.uniform(2, 4)) if trouble == "distortion" else speaker
    mic, elsewhere = (fftconvolve(played, path)[: len(time)] for path in (first, second))
    if trouble in ("path jump", "both jump"):
        mic = np.where(later, elsewhere, mic)
    elif trouble == "moving":
        share = np.sin(time * rng.uniform(0.3, 1)) ** 2
        mic += share * (fftconvolve(played, nearby)[: len(time)] - mic)
    elif trouble == "volume":
        mic *= np.where(later, rng.choice([0.4, 2.5]), 1)
    elif trouble == "stereo":
        other = np.roll(speaker, 3 * rate)
        speaker = np.column_stack([speaker + 0.5 * other, other + 0.5 * speaker])
        mic = fftconvolve(speaker[:, 0], first)[: len(time)]
        mic += fftconvolve(speaker[:, 1], second)[: len(time)]

    mic = rooms.delayed(mic, _delays(trouble, time, later, rng) * rate)
    noise_db = rng.uniform(6, 12) if trouble == "noise" else rng.uniform(22, 38)
    mic = mic / np.std(mic) + coloured(len(mic), rng) * 10 ** (-noise_db / 20)
    mic *= rng.uniform(0.05, 0.4) / np.max(np.abs(mic))
    if trouble == "clipping":
        rail = np.quantile(np.abs(mic), rng.uniform(0.95, 0.99))
        mic = np.clip(mic, -rail, rail)
    elif trouble == "gated":
        level = fftconvolve(mic**2, np.ones(rate // 10), "same")
        mic *= (level > np.quantile(level, 0.3)) & (time > rng.uniform(1, 2.5))
    return Call(trouble, speaker, mic, read_speech(folder / "speech_female.wav", rate), rate)


def _paths(rate: int, rng: np.random.Generator) -> list[np.ndarray]:
    """From a small loudspeaker to two places in a room, and to one 2 cm from the first."""
    import pyroomacoustics

    size = rng.uniform([3, 3, 2.4], [7, 5, 3.2])
    absorption, order = pyroomacoustics.inverse_sabine(rng.uniform(0.18, 0.5), size)
    walls = pyroomacoustics.Material(absorption)
    room = pyroomacoustics.ShoeBox(size, fs=rate, materials=walls, max_order=min(order, 30))
    source = rng.uniform(1, size - 1)
    places = source + rng.uniform(0.05, 0.5, (2, 3)) * rng.choice([-1, 1], (2, 3))
    room.add_source(source)
    room.add_microphone_array(np.vstack([places, places[0] + 0.012]).T)
    room.compute_rir()
    cone = butter(2, [rng.uniform(100, 500), 0.42 * rate], "bandpass", fs=rate, output="sos")
    return [sosfilt(cone, responses[0]) for responses in room.rir]


def _delays(
    trouble: str, time: np.ndarray, later: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The delay in seconds at each time."""
    delay = rng.uniform(0.4, 1.5) if trouble == "late" else rng.uniform(0.01, 0.15)
    drift = rng.choice([-1e-6, 1e-6]) * rng.uniform(40, 300)
    if trouble in ("drift", "44.1 kHz"):
        return delay + drift * time
    if trouble == "wander":
        return delay + drift * (time / 2 + 2 * np.sin(time / 2 + rng.uniform(0, 6)))
    if trouble == "steps":
        period = rng.uniform(1, 3)
        return delay + drift * period * np.floor(time / period)
    if trouble in ("delay jump", "both jump"):
        return delay + rng.uniform(0.005, 0.25) * (later if rng.random() < 0.5 else ~later)
    return np.full(len(time), delay)
