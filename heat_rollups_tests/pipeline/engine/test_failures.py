"""A failure over partitions that were in order must not outlast its cause."""

import numpy as np
import pytest

from heat_rollups.core.time.spans import DAY, MINUTE, Span
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.build import build
from heat_rollups.pipeline.engine.gate import due
from heat_rollups.pipeline.operate.status import standing
from heat_rollups_tests.fleets import steady
from heat_rollups_tests.projects import HEAT, Clock, TableSource, at, build_all, deliver, make_project

FIRST_DAY = Span(at("2026-01-05"), at("2026-01-05") + DAY)
METRIC = """
from heat_rollups import metric

@metric(of="substation.daily", version={version})
def share(rows):
    return rows.set_index("substation_id")["energy_sum"] * (1 / {divisor})
"""


def states(step):
    return [finding.state for finding in standing(step).findings]


def refuse(batch):
    raise UserError("the disk is full")


@pytest.mark.parametrize("tier", ["raw", "scan", "hourly", "daily"])
def test_a_backfill_that_failed_is_tried_again_after_its_pause(tmp_path, monkeypatch, tier):
    project = make_project(tmp_path, HEAT + TableSource.CONFIG, clock=Clock("2026-01-07T01:10"))
    source = TableSource(project, steady(np.arange(60)))
    build_all(project, patient=True)
    broken = project.graph.steps[f"substation_{tier}"]
    asset = broken.dependants[0] if broken.internal else broken
    with monkeypatch.context() as patch, pytest.raises(UserError):
        patch.setattr(source, "broken", FIRST_DAY)
        patch.setattr(broken, "compute", refuse, raising=tier != "raw")
        build(asset, FIRST_DAY, force=True)
    assert (states(asset), due(asset)) == (["failing"], [])

    project.clock.now += MINUTE
    build_all(project, patient=True)
    assert (states(asset), due(asset)) == ([], [])


def test_a_failed_backfill_of_a_raised_version_waits_for_the_next_backfill(tmp_path):
    (tmp_path / "metrics.py").write_text(METRIC.format(version=1, divisor=2))
    deliver(make_project(tmp_path), steady(range(24)))
    (tmp_path / "metrics.py").write_text(METRIC.format(version=2, divisor=0))
    share = make_project(tmp_path).graph.steps["share"]
    with pytest.raises(UserError, match="ZeroDivisionError"):
        build(share, FIRST_DAY, force=True)
    assert (states(share), due(share, patient=False)) == (["failing", "outdated"], [])
