import os
from pathlib import Path

import dagster as dg
import pytest


@pytest.fixture(scope="module", autouse=True)
def quicker_servers():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).with_name("site")), prepend=os.pathsep)
        yield


@pytest.fixture
def instance(tmp_path):
    (tmp_path / "home").mkdir()
    with dg.DagsterInstance.local_temp(str(tmp_path / "home"), {"telemetry": {"enabled": False}}) as instance:
        yield instance
