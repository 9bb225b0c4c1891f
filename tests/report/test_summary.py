from pathlib import Path

import pytest

from tapwise.report.summary import Summary


@pytest.mark.parametrize(
    ("rate", "words"),
    [
        (8000, " at 8,000 Hz"),
        (0.25, " at 0.25 Hz"),
        (1 / 900, ", one every 15 minutes"),
        (1 / 86400, ", one every day"),
    ],
)
def test_a_slow_rate_is_told_as_a_step(rate, words):
    assert (
        Summary("predict", Path("a.csv"), ["y"], 50, rate).headline() == f"a.csv: 50 samples{words}"
    )
