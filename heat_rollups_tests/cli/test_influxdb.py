"""InfluxDB in and out, through the command line and on the real clock."""

import csv
import time
from datetime import UTC, datetime

import pytest

from heat_rollups.core.time.spans import DAY, HOUR, MINUTE, SECOND
from heat_rollups_tests.commands import in_process
from heat_rollups_tests.influx_projects import Site, fleet_lines
from heat_rollups_tests.influx_proxy import Reply, pass_on, proxy_to
from heat_rollups_tests.old_tasks import run_old_tasks
from heat_rollups_tests.projects import command

FIRST = (time.time_ns() // DAY - 4) * DAY


def day(number):
    return str(datetime.fromtimestamp((FIRST + number * DAY) // SECOND, UTC).date())


BACKFILL = ("backfill", "--from", day(0), "--to", day(2))


def edit(site, old, new):
    path = site.folder / "heat_rollups.toml"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def initialise(site, url=None):
    in_process(site.folder, "init", ".", "--influxdb", url or site.influx.url)
    edit(site, "[influxdb]\n", "[influxdb]\nretries = 1\n")
    for tier in ("raw", "hourly", "daily"):
        edit(site, f'"heat_{tier}"', f'"{getattr(site, tier)}"')


def exported(site, what):
    return in_process(site.folder, "export", what, "--to", day(2)).stdout


def daily_energy(site):
    return [round(point["energy_sum"], 6) for point in site.days() if point["time"] < FIRST + 3 * DAY]


@pytest.fixture
def site(influx, tmp_path):
    site = Site(influx, tmp_path)
    influx.write(site.raw, *fleet_lines(FIRST, FIRST + 3 * DAY + HOUR))
    return site


def test_readings_become_points_and_late_ones_restate_them(site):
    initialise(site)
    command(site.folder, "check")
    command(site.folder, *BACKFILL)
    assert daily_energy(site) == [144] * 3 + [288] * 3
    assert len(site.hours()) == 2 * 72

    site.influx.write(
        site.raw,
        f"substation,substation_id=a supply_temp_c=84.4 {FIRST + HOUR}",
        f"substation,substation_id=b,gateway=spare supply_temp_c=94.5 {FIRST + DAY + MINUTE}",
    )
    assert command(site.folder, "verify", "--source", "--to", day(2), check=False).returncode == 1
    command(site.folder, "repair")
    means = [point["temp_mean"] for point in site.days() if point["time"] < FIRST + 3 * DAY]
    assert means == pytest.approx([70.1, 70, 70, 80, 80.1, 80])
    command(site.folder, "verify", "--source")


def test_replace_says_how_many_readings_would_go_and_asks(site):
    initialise(site)
    in_process(site.folder, *BACKFILL)
    # A second bucket without an hour of one meter stands in for a deletion, which not every version can do.
    kept = site.influx.bucket("kept")
    gone = set(fleet_lines(FIRST + HOUR, FIRST + 2 * HOUR)[:6])
    site.influx.write(kept, *(line for line in fleet_lines(FIRST, FIRST + 3 * DAY + HOUR) if line not in gone))
    edit(site, site.raw, kept)

    def first_count():
        return next(csv.DictReader(exported(site, "daily").splitlines()))["reading_count"]

    declined = in_process(site.folder, *BACKFILL, "--replace", check=False, input="")
    assert (declined.returncode, "6 stored readings" in declined.stderr, first_count()) == (1, True, "144")
    in_process(site.folder, *BACKFILL, "--replace", "--key", "a", input="y\n")
    assert first_count() == "138"


def test_no_figure_changes_when_raw_expires_in_mid_hour_or_wholly(site):
    def figures():
        return exported(site, "hourly"), exported(site, "daily"), site.hours(), site.days()

    site.influx.require_deletes()
    initialise(site)
    in_process(site.folder, *BACKFILL)
    before = figures()
    for expired in (f"WHERE time < {FIRST + DAY + 95 * MINUTE}", ""):
        site.influx.client.execute(site.raw, f"DELETE FROM substation {expired}")
        in_process(site.folder, *BACKFILL)
        assert figures() == before
    assert list(csv.DictReader(exported(site, "restatements").splitlines())) == []


def test_a_spoilt_answer_fails_the_run_and_never_becomes_a_short_hour(site):
    def lose_second_meter(request, forward):
        reply = forward()
        if b"GROUP+BY+%2A" in request and b"energy_kwh" in request:
            return Reply(200, reply.body.splitlines()[0] + b'\n{"results":[{"error":"query-timeout limit exceeded"}]}')
        return reply

    with proxy_to(site.influx.url, lose_second_meter) as proxy:
        initialise(site, proxy.url)
        failed = in_process(site.folder, *BACKFILL, check=False)
        assert failed.returncode == 1
        assert "query-timeout limit exceeded" in failed.stderr
        assert exported(site, "hourly").splitlines()[1:] == []
        proxy.tamper = pass_on
        in_process(site.folder, *BACKFILL)
    assert daily_energy(site) == [144] * 3 + [288] * 3


def test_the_documented_move_from_flux_tasks(site):
    run_old_tasks(site, FIRST, FIRST + 2 * DAY - HOUR)
    old_hours, old_days = site.hours(), site.days()
    initialise(site)
    refused = in_process(site.folder, *BACKFILL, check=False)
    assert refused.returncode == 1
    assert f"publish_from = {day(2)}" in refused.stderr
    assert (site.hours(), site.days()) == (old_hours, old_days)

    for tier in ("hourly", "daily"):
        edit(site, f'"substation_{tier}"', f'"substation_{tier}_trial"')
    in_process(site.folder, "check")
    in_process(site.folder, *BACKFILL)
    assert len(site.days("_trial")) == 6
    assert "energy_sum: ours 432.00, theirs 345.00" in in_process(site.folder, "compare", "--bucket", site.daily).stderr

    edit(site, "_trial", "")
    edit(site, "# publish_from = 2026-01-01", f"publish_from = {day(2)}")
    in_process(site.folder, "check")
    in_process(site.folder, *BACKFILL)
    for points, old, rows in ((site.hours(), old_hours, 48), (site.days(), old_days, 2)):
        assert [point for point in points if point["time"] < FIRST + 2 * DAY] == old
        assert len(points) == len(old) + rows
    assert "energy_sum: ours 432.00, theirs 345.00" in in_process(site.folder, "compare", "--bucket", site.daily).stderr
