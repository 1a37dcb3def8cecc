import os
import shutil
import subprocess
import sys

import pytest

from heat_rollups.core.arrays import compiled

LOOP = """
from arrays.compiled import compiled
from factor import FACTOR

@compiled
def scaled(x):
    return FACTOR * x

print(scaled(10), "cached" if scaled.stats.cache_hits else "compiled")
"""


@pytest.fixture
def run_with(tmp_path):
    (tmp_path / "arrays").mkdir()
    shutil.copy(compiled.__file__, tmp_path / "arrays")
    (tmp_path / "loop.py").write_text(LOOP)

    def run_with(factor, **variables):
        (tmp_path / "factor.py").write_text(f"FACTOR = {factor}")
        line, environment = [sys.executable, "-B", "-m", "loop"], os.environ | {"NUMBA_CACHE_DIR": ""} | variables
        return subprocess.check_output(line, cwd=tmp_path, text=True, env=environment).strip()

    return run_with


def test_the_cache_is_used_until_a_file_that_the_loop_draws_on_is_edited(run_with):
    assert [run_with(2), run_with(2), run_with(3)] == ["20 compiled", "20 cached", "30 compiled"]


def test_a_damaged_cache_is_made_anew(tmp_path, run_with):
    run_with(2)
    for suffix, kept in (("nbi", 0), ("nbc", 500)):
        [file] = tmp_path.glob(f"__pycache__/*.{suffix}")
        file.write_bytes(file.read_bytes()[:kept])
        assert run_with(2) == "20 compiled"
    assert run_with(2) == "20 cached"


def test_a_loop_is_compiled_where_no_cache_can_be_written(tmp_path, run_with):
    (blocked := tmp_path / "__pycache__").touch()  # permissions would not stop root
    assert run_with(2, XDG_CACHE_HOME=str(blocked), HOME=str(blocked)) == "20 compiled"
