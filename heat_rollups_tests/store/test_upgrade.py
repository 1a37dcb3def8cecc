"""A store of an earlier format opens whole."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from heat_rollups.core.time.spans import ALWAYS, DAY
from heat_rollups.errors import UserError
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.operate.housekeeping import GRACE, collect_garbage
from heat_rollups.pipeline.operate.verify import verify
from heat_rollups_tests.fleets import between, fleet, tiers
from heat_rollups_tests.projects import HEAT, Clock, at, deliver, make_project
from heat_rollups_tests.store.format_1 import write_file, writing_format_1

START = at("2026-01-05")
TABLE = fleet(np.random.default_rng(3), START, 72)
EARLY, LATE = between(TABLE, START, START + 2 * DAY), between(TABLE, START + DAY, START + 3 * DAY)


def old_store(folder, body=HEAT):
    old = make_project(folder, body)
    with writing_format_1(old):
        deliver(old, EARLY)
        return old.root, tiers(old)


def assert_upgrades(folder, body=HEAT):
    root, before = old_store(folder / "old", body)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: Pipeline.open(root).store.revision(), range(4)))
    project = Pipeline.open(root, Clock())
    assert (tiers(project), verify(project, ALWAYS)) == (before, [])

    deliver(project, LATE)
    deliver(clean := make_project(folder / "clean"), TABLE)
    assert (tiers(project), verify(project, ALWAYS)) == (tiers(clean), [])
    # What an older release that is still running asks first in every edit.
    with pytest.raises(UserError, match="revision"), project.store.manifest.connect() as connection:
        connection.exec_driver_sql("SELECT heat_rollups_state.revision FROM heat_rollups_state")


def test_format_1_keeps_its_rows_takes_more_and_shuts_out_older_releases(tmp_path):
    assert_upgrades(tmp_path)


def test_a_flipped_bit_in_a_file_of_format_1_is_found(tmp_path):
    project = Pipeline.open(old_store(tmp_path)[0], Clock())
    path = tmp_path / "data" / project.store.first("substation_raw").file
    content = bytearray(path.read_bytes())
    content[100] ^= 1
    path.write_bytes(content)
    with pytest.raises(UserError, match="CRC"):
        project.store.read(project.store.partitions("substation_raw"))


def test_unused_files_of_format_1_are_deleted(tmp_path):
    project = Pipeline.open(old_store(tmp_path)[0], Clock())
    write_file(project.store.files, "substation_raw", LATE)
    for _ in range(2):
        collect_garbage(project)
        project.clock.now += 2 * GRACE
    left = {f"{path.parent.name}/{path.name}" for path in tmp_path.glob("data/*/*")}
    assert left == project.store.files_in_use()
