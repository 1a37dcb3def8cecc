import shutil
import subprocess
import sys

from heat_rollups.core.arrays import compiled

LOOP = """
from arrays.compiled import compiled
from factor import FACTOR

@compiled
def scaled(x):
    return FACTOR * x

print(scaled(10), "cached" if scaled.stats.cache_hits else "compiled")
"""


def test_the_cache_is_used_until_a_file_that_the_loop_draws_on_is_edited(tmp_path):
    (tmp_path / "arrays").mkdir()
    shutil.copy(compiled.__file__, tmp_path / "arrays")
    (tmp_path / "loop.py").write_text(LOOP)

    def run_with(factor):
        (tmp_path / "factor.py").write_text(f"FACTOR = {factor}")
        return subprocess.check_output([sys.executable, "-B", "-m", "loop"], cwd=tmp_path, text=True).strip()

    assert [run_with(2), run_with(2), run_with(3)] == ["20 compiled", "20 cached", "30 compiled"]
