"""The scan reduces the next batch's files early. Whatever happens meanwhile, the rows are those of one clean build."""

from collections import Counter
from unittest.mock import patch

import numpy as np
import pytest

from heat_rollups.core.arrays.tables import values, with_columns
from heat_rollups.core.time.spans import DAY
from heat_rollups.pipeline.engine.build import catch_up
from heat_rollups.pipeline.intake.corrections import adopt_corrections
from heat_rollups.store.files import Files
from heat_rollups_tests.fleets import between, steady, tiers
from heat_rollups_tests.pipeline.intake.test_corrections import HEADER
from heat_rollups_tests.projects import at, build_all, deliver, make_project

START = at("2026-01-05")
TABLE = steady(np.arange(0, 96, 0.25))
DAYS = [between(TABLE, START + day * DAY, START + (day + 1) * DAY) for day in range(4)]


@pytest.fixture
def project(tmp_path):
    """Its scan takes a day, and so one raw file, at a time."""
    project = make_project(tmp_path / "ahead")
    for day in DAYS:
        deliver(project, day, build=False)
    project.graph.steps["substation_scan"].batch_rows = 3000
    return project


def build_despite(project, change):
    """`change` happens between the scan's first two batches."""
    changes = [change]

    def after_a_batch(span):
        while changes:
            assert span.end == START + DAY
            changes.pop()()

    return catch_up(project.graph.assets(), watch=lambda step, spans: after_a_batch)


def test_each_raw_file_is_read_once(project, tmp_path):
    with patch.object(Files, "read_bytes", autospec=True, side_effect=Files.read_bytes) as read:
        assert build_despite(project, tuple) == {}
    reads = Counter(name for _, name in (call.args for call in read.call_args_list) if "_raw/" in name)
    assert list(reads.values()) == [1] * 4

    deliver(clean := make_project(tmp_path / "clean"), TABLE)
    assert tiers(project) == tiers(clean)


def test_readings_that_land_meanwhile_count(project, tmp_path):
    warmer = with_columns(DAYS[1], {"supply_temp_c": values(DAYS[1], "supply_temp_c") + 1})
    assert build_despite(project, lambda: deliver(project, warmer, build=False)) == {}

    deliver(clean := make_project(tmp_path / "clean"), TABLE, warmer)
    assert tiers(project) == tiers(clean)


def test_a_correction_that_is_adopted_meanwhile_counts(project, tmp_path):
    def void_the_second_day(project):
        (project.root / "corrections.csv").write_text(HEADER + "a,void,2026-01-06 03:00,2026-01-06 09:00\n")
        adopt_corrections(project.graph.steps["substation_raw"])

    assert build_despite(project, lambda: void_the_second_day(project)) == {}

    deliver(clean := make_project(tmp_path / "clean"), TABLE)
    uncorrected = tiers(clean)
    void_the_second_day(clean)
    build_all(clean)
    assert tiers(project) == tiers(clean) != uncorrected


def test_a_corrupt_file_fails_its_own_batch_and_no_earlier_one(project):
    name = project.store.partitions("substation_raw")[24].file
    (project.root / "data" / name).write_bytes(b"rot")

    assert name in str(build_despite(project, tuple)["substation_hourly"])
    assert project.store.last("substation_scan").end == START + DAY
