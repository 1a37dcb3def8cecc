import shutil

import pytest

from heat_rollups.desk import holds
from heat_rollups.desk.app import running_desk
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups_tests.desk.desks import Clerk, make_town


@pytest.fixture(scope="session")
def copy_town(tmp_path_factory):
    built = make_town(tmp_path_factory.mktemp("town"))
    built.store.manifest.close()
    return lambda folder: Pipeline.open(shutil.copytree(built.root, folder), built.clock)


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """An answer is in force when the next page opens, however slow the machine is."""
    monkeypatch.setattr(holds, "PATIENCE_S", 100)


@pytest.fixture
def town(copy_town, tmp_path):
    return copy_town(tmp_path / "Elmby")


@pytest.fixture
def anna(town):
    with running_desk(town, 0) as url:
        yield Clerk(url)
