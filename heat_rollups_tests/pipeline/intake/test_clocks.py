"""Files whose clock has no summer time, and stray rows in the hour that the clocks skip."""

from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

from heat_rollups.config.flags import FileFlags, NeedsFlag, find_zone
from heat_rollups.core.time.spans import SECOND
from heat_rollups.errors import UserError
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.intake.receive import IngestOptions, receive
from heat_rollups_tests.ingesting import daily_sums, run_ingest
from heat_rollups_tests.pipeline.intake.test_staging import in_small_parts
from heat_rollups_tests.projects import make_project

LOCAL, STANDARD = ZoneInfo("Europe/Copenhagen"), timezone(timedelta(hours=1))
SPRING, AUTUMN = datetime(2026, 3, 27, 23, tzinfo=UTC), datetime(2026, 10, 23, 22, tzinfo=UTC)
HEADER = "time,substation_id,energy_kwh\n"
INTERVALS = ("--interval", "energy_kwh", "--stamped", "start")


@pytest.fixture
def project(tmp_path):
    return make_project(tmp_path, timezone=LOCAL.key, start=None)


def lines(first, clock, minutes=60, key="a", used=None):
    """Three days of a register that counts the hours of the year, or of interval values."""
    moments = (first + timedelta(minutes=step) for step in range(0, 72 * 60, minutes))
    return "".join(
        f"{moment.astimezone(clock):%F %R},{key},{used or (moment - SPRING) / timedelta(hours=1)}\n"
        for moment in moments
    )


def received(project, text, **flags):
    (path := project.root / "in.csv").write_text(HEADER + text)
    return receive(project.graph.of_kind(RawStep), path, IngestOptions(**flags))


@pytest.mark.parametrize("minutes", [15, 60])
@pytest.mark.parametrize("changes", [[SPRING], [AUTUMN], [SPRING, AUTUMN]], ids=["spring", "autumn", "both"])
def test_a_clock_without_summer_time_is_refused_until_its_zone_is_given(project, changes, minutes):
    text = "".join(lines(first, STANDARD, minutes) for first in changes)
    with pytest.raises(UserError, match=r"no summer time.*--timezone UTC\+01:00") as refusal:
        received(project, text)
    assert isinstance(refusal.value.__cause__, NeedsFlag)
    readings = received(project, text, timezone="UTC+01:00").delivery.readings
    hours = (readings["time"].to_numpy() / SECOND - SPRING.timestamp()) / 3600
    assert hours.tolist() == readings["energy_kwh"].to_pylist()


@pytest.mark.parametrize("first", [SPRING, AUTUMN])
def test_such_a_clock_shows_across_a_large_file_s_parts(project, first):
    with in_small_parts(), pytest.raises(UserError, match="no summer time"):
        received(project, "".join(lines(first, STANDARD, 15, key) for key in "abc"))


@pytest.mark.parametrize(
    ("text", "set_aside"),
    [
        (lines(SPRING, LOCAL) + lines(AUTUMN, LOCAL), 0),
        (lines(SPRING, LOCAL) + "".join(lines(AUTUMN, LOCAL).splitlines(True)[:27]), 0),
        (lines(SPRING, LOCAL) + lines(AUTUMN, STANDARD), 0),
        (lines(AUTUMN, LOCAL, 180), 0),
        (lines(SPRING, LOCAL) + "2026-03-29 02:30,a,25.5\n", 1),
        (lines(SPRING, LOCAL, 15) + "2026-03-29 02:00,a,26\n", 1),
        (lines(SPRING, LOCAL) + "2026-03-29 02:00,a,\n", 1),
        (lines(SPRING, LOCAL) + lines(SPRING, LOCAL, key="b") + lines(SPRING, STANDARD, key="c"), 1),
    ],
    ids=["local", "ends in the hour", "one change only", "sparse", "stray", "stray in step", "blank", "one meter"],
)
def test_local_times_are_taken_in_and_a_stray_row_is_set_aside(project, text, set_aside):
    assert received(project, text).set_aside.num_rows == set_aside


def test_a_layout_keeps_the_zone(project):
    run_ingest(project, "a.csv", "--timezone", "+1", "--remember", "winter", a=HEADER + lines(SPRING, STANDARD))
    project = type(project).open(project.root)
    assert project.config.layouts["winter"].flags == FileFlags(timezone="+1")
    assert received(project, lines(SPRING, STANDARD, key="b")).set_aside.num_rows == 0


@pytest.mark.parametrize(("name", "hours"), [("UTC+1", 1), ("+01:00", 1), ("gmt-5", -5), ("-0330", -3.5), ("utc", 0)])
def test_spellings_of_a_fixed_zone(name, hours):
    assert find_zone(name).utcoffset(datetime(2026, 7, 1)) == timedelta(hours=hours)


def test_an_unknown_zone_is_refused():
    with pytest.raises(UserError, match="not a time zone"):
        FileFlags(timezone="UTC+25")


def test_interval_values_on_standard_time_all_count_once_the_zone_is_given(project):
    text = HEADER + lines(SPRING, STANDARD, 30, used=1)
    with pytest.raises(UserError, match="--timezone"):
        run_ingest(project, "a.csv", *INTERVALS, a=text)
    run_ingest(project, "a.csv", *INTERVALS, "--timezone", "UTC+1")
    assert [used for _, used in daily_sums(project)] == [48, 46, 48, 2]


@pytest.mark.parametrize("repeats", [1, 2])
def test_use_in_the_skipped_hour_counts_once_in_the_next_interval(project, repeats):
    text = HEADER + lines(SPRING, LOCAL, 30, used=1) + "2026-03-29 02:00,a,5\n" * repeats
    assert f"{repeats} set aside" in run_ingest(project, "a.csv", *INTERVALS, a=text)
    assert [used for _, used in daily_sums(project)][:2] == [48, 46 + 5]
