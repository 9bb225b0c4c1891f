from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of real recordings and peer outputs beside the checkout. Skips without it."""
    if not (SHARED / "data").is_dir():
        pytest.skip("the real recordings are not beside this checkout")
    return SHARED
