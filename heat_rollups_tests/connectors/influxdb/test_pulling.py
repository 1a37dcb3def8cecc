"""A project that pulls from the test server."""

import pytest

from heat_rollups.connectors.influxdb.source import InfluxSource
from heat_rollups.core.time.spans import ALWAYS, DAY, HOUR, MINUTE, Span
from heat_rollups.pipeline.export import export
from heat_rollups.pipeline.intake.pull import find_start, sweep
from heat_rollups_tests.influx_projects import START, fleet_lines
from heat_rollups_tests.projects import HEAT, Clock, build_all, make_project

TWO_DAYS = Span(START, START + 2 * DAY)


@pytest.fixture
def bucket(influx):
    return influx.bucket()


@pytest.fixture
def project(influx, bucket, tmp_path):
    source = f'source = {{ type = "influxdb", bucket = "{bucket}" }}'
    return make_project(
        tmp_path, "\n".join([HEAT, source, influx.settings()]), start=None, clock=Clock("2026-01-07T02:00")
    )


def raw_of(project):
    return project.graph.steps["substation_raw"]


def test_a_point_from_1970_does_not_move_the_start(influx, bucket, project, caplog):
    influx.write(bucket, "substation,substation_id=a energy_kwh=5 0", *fleet_lines())
    find_start(raw_of(project))
    assert project.start() == START
    assert "from 1970-01-01T00:00:00Z" in caplog.text


@pytest.mark.parametrize("minutes", [(50, 10), (10, 50)], ids=["later", "earlier"])
def test_a_mended_timestamp_restates_both_days(influx, bucket, project, minutes):
    influx.require_deletes()
    midnight, line = START + DAY, "substation,substation_id=c energy_kwh={} {}".format
    wrong, right = (midnight - before * MINUTE for before in minutes)
    days = {50: [108, 92], 10: [106, 94]}
    around = [line(0, START), line(100, midnight - HOUR), line(111, midnight + 50 * MINUTE), line(200, midnight + DAY)]
    influx.write(bucket, *around, line(105, wrong))
    build_all(project)
    assert export(project, "daily", TWO_DAYS)["energy_sum"].to_pylist() == pytest.approx(days[minutes[0]])
    influx.client.execute(bucket, f"DELETE FROM substation WHERE time = {wrong}")
    influx.write(bucket, line(105, right))
    assert sweep(raw_of(project), ALWAYS) == [Span(midnight - HOUR, midnight)]
    build_all(project)
    assert export(project, "daily", TWO_DAYS)["energy_sum"].to_pylist() == pytest.approx(days[minutes[1]])


def test_fingerprints_of_an_earlier_release_cost_one_reread_and_change_nothing(influx, bucket, project, monkeypatch):
    def figures():
        return [
            export(project, tier, TWO_DAYS).to_pandas().to_csv()
            for tier in ("substation_raw", "hourly", "daily", "restatements")
        ]

    influx.require_deletes()
    influx.write(bucket, *fleet_lines())
    with monkeypatch.context() as earlier:
        earlier.setattr(InfluxSource, "fingerprints", lambda _, span: dict.fromkeys(range(*span, HOUR), "earlier"))
        build_all(project)
    before = figures()
    influx.client.execute(bucket, f"DELETE FROM substation WHERE time < {START + DAY + 95 * MINUTE}")
    assert sweep(raw_of(project), TWO_DAYS) == [TWO_DAYS]
    build_all(project)
    assert figures() == before
    assert sweep(raw_of(project), TWO_DAYS) == []
