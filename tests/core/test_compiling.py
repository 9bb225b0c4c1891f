import shutil
import subprocess
import sys
from pathlib import Path

import tapwise

LOOP = """
from tapwise.core.compiling import compiled
from tapwise.core.probe_part import value

@compiled
def loop():
    return value()
"""
PART = """
from tapwise.core.compiling import part

@part
def value():
    return {}
"""
SCRIPT = "from tapwise.core.probe import loop; print(loop(), len(loop.stats.cache_hits))"


def test_the_cache_is_used_until_a_part_in_another_file_changes(tmp_path):
    source, copy = Path(tapwise.__file__).parent, tmp_path / "tapwise"
    shutil.copytree(source, copy, ignore=shutil.ignore_patterns("__pycache__"))
    (copy / "core" / "probe.py").write_text(LOOP)
    for value, expected in ((1, "1 0"), (1, "1 1"), (22, "22 0")):
        (copy / "core" / "probe_part.py").write_text(PART.format(value))
        printed = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path, text=True)
        assert printed.strip() == expected
