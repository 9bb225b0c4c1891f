import subprocess
import sys

import tapwise as tw


def test_importing_loads_nothing_heavy():
    script = "import sys, tapwise; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numba", "scipy", "sklearn", "matplotlib", "pandas"} & set(loaded)


def test_every_public_name_exists_and_is_described():
    assert all(getattr(tw, name).__doc__ for name in tw.__all__)
