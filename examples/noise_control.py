"""Active noise control in a duct, simulated: python examples/noise_control.py [PLOT.png]

A fan's hum and rumble travel down a duct. One microphone hears the fan, a loudspeaker plays
against it, and a second microphone hears what is left. The controller knows neither path.
"""

import sys

import numpy as np
from scipy.signal import butter, lfilter

import tapwise as tw
from tapwise.plots.cancellation import before_and_after

RATE, SECONDS, TAPS = 4000, 20, 128
rng = np.random.default_rng(0)


def duct(delay, taps):
    """A direct sound after `delay` samples, and fading reflections."""
    reflections = 0.15 * rng.standard_normal(taps) * np.exp(-4 * np.arange(taps) / taps)
    return np.r_[np.zeros(delay), 1, reflections]


primary, secondary = duct(40, 50), 0.7 * duct(12, 30)
t = np.arange(RATE * SECONDS) / RATE
rumble = lfilter(*butter(2, [60, 600], "bandpass", fs=RATE), rng.standard_normal(len(t)))
fan = np.sin(2 * np.pi * 110 * t) + 0.5 * np.sin(2 * np.pi * 330 * t) + rumble
noise = lfilter(primary, 1, fan) + 0.02 * rng.standard_normal(len(t))

# 1. Measure the path from loudspeaker to error microphone, with the fan running.
probe = rng.standard_normal(2 * RATE)
heard = lfilter(secondary, 1, probe) + noise[: len(probe)]
controller = tw.FxLMS.from_probe(TAPS, probe, heard)
print(f"secondary path measured to {tw.misalignment(controller.secondary, secondary):.0f} dB")

# 2. The live loop, for the first second: play, listen, learn.
played, errors = np.zeros(len(secondary)), []
for n in range(RATE):
    played = np.r_[controller.push(fan[n]), played[:-1]]
    errors.append(controller.learn(noise[n] + secondary @ played))

# 3. The same loop, compiled, for the rest.
error = np.r_[errors, controller.simulate(fan[RATE:], noise[RATE:], secondary).error]
for second in (1, 2, 5, SECONDS):
    span = slice((second - 1) * RATE, second * RATE)
    print(f"second {second:2}: {tw.erle(noise[span], error[span]):4.1f} dB quieter")

if len(sys.argv) > 1:
    before_and_after(noise, error, RATE).savefig(sys.argv[1])
