"""Play a sound file, and record the microphone without its echo. Talk while it plays.

pip install sounddevice
python examples/live_echo.py music.wav clean.wav
"""

import argparse
import threading

import numpy as np
import sounddevice
import soundfile

import tapwise as tw


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("played", help="the file to play; its channels are mixed")
    parser.add_argument("recorded", help="a new file for the cleaned microphone")
    parser.add_argument("--suppress", action="store_true", help="also turn down leftover echo")
    options = parser.parse_args()

    sound, rate = soundfile.read(options.played, dtype="float32", always_2d=True)
    sound = sound.mean(axis=1)
    canceller = tw.EchoCanceller(rate, suppress=options.suppress)
    # Compiling on first use takes seconds, which a sound card would not wait for.
    noise = np.random.default_rng(0).standard_normal(rate, np.float32)
    canceller.adapt(noise, np.roll(noise, rate // 20))
    canceller.reset()

    clean, done, finished = np.zeros_like(sound), 0, threading.Event()

    def exchange(mic, speaker, frames, time, status):
        nonlocal done
        played = sound[done : done + frames]
        speaker[:, 0] = np.pad(played, (0, frames - len(played)))
        clean[done : done + frames] = canceller.adapt(played, mic[: len(played), 0]).error
        done += frames
        if done >= len(sound):
            raise sounddevice.CallbackStop

    with soundfile.SoundFile(options.recorded, "x", rate, channels=1) as file:
        try:
            with sounddevice.Stream(
                rate, channels=1, dtype="float32", callback=exchange, finished_callback=finished.set
            ):
                finished.wait()
        finally:
            file.write(clean[canceller.latency : done])
    print(f"delay {1000 * canceller.delay / rate:.0f} ms, drift {canceller.drift_ppm:.0f} ppm")


if __name__ == "__main__":
    main()
