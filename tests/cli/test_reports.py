"""What the pages of several tasks have in common."""

from pathlib import Path

import numpy as np
import pytest

from tapwise.synthetic.noises import white


@pytest.mark.parametrize("task", ["remove-hum", "enhance"])
def test_a_page_shows_the_power_over_time(tapwise, task):
    np.save("x.npy", white((4000, 2), 0) + np.sin(0.2 * np.pi * np.arange(4000))[:, np.newaxis])
    tapwise(f"{task} x.npy --rate 500 --report r.html")
    assert 'alt="Power over time"' in Path("r.html").read_text()
