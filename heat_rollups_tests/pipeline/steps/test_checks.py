import numpy as np
import pytest

from heat_rollups.core.arrays.tables import values, with_columns
from heat_rollups.core.time.spans import DAY, HOUR, Span
from heat_rollups.pipeline.engine.build import build, catch_up
from heat_rollups.pipeline.engine.gate import NotReady, due
from heat_rollups.pipeline.operate.status import standing
from heat_rollups.pipeline.steps import checks
from heat_rollups.pipeline.steps.cascade import HourlyStep
from heat_rollups.pipeline.steps.checks import COVERAGE, NOT_NEGATIVE, RECONCILES, SILENCE, check_days, unfit_days
from heat_rollups.pipeline.steps.events import DOUBTS
from heat_rollups_tests.billing import hours, steady
from heat_rollups_tests.fleets import between, fleet
from heat_rollups_tests.influx_projects import Site
from heat_rollups_tests.projects import HEAT, at, build_all, deliver, make_project
from heat_rollups_tests.tampering import tamper

WEEK = Span(at("2026-01-28"), at("2026-02-03"))


@pytest.fixture
def project(tmp_path):
    return make_project(tmp_path, start="2026-01-28")


def checked(project, span=WEEK):
    days = check_days(project.graph.steps["substation_daily"], [span])
    return {project.show(each.day.start)[5:10]: each for each in days}


def failures(project, check, span=WEEK):
    verdicts = {day: each.verdicts[check] for day, each in checked(project, span).items()}
    return {day: verdict.text for day, verdict in verdicts.items() if not verdict.passed}


def test_a_healthy_fleet_passes_everything_and_its_load_is_the_sum_of_its_meters(project):
    deliver(project, steady("a"), steady("b", rate=3))
    days = checked(project)
    assert len(days) == 6
    assert all(verdict.passed for day in days.values() for verdict in day.verdicts.values())
    assert days["01-30"].load.tolist() == [5] * 24
    assert days["01-30"].concerns == []


@pytest.mark.parametrize("seed", range(8))
def test_whatever_the_meters_do_and_however_readings_come_the_days_reconcile(tmp_path, seed):
    """A false alarm would keep right figures from being published. The span holds the spring clock change."""
    rng, start = np.random.default_rng(seed), at("2026-03-27T00:00+01:00")
    project = make_project(tmp_path, timezone="Europe/Copenhagen", start="2026-03-27")
    table = fleet(rng, start, 96, faulty=12)
    cuts = [start, *sorted(start + rng.integers(96 * HOUR, size=3)), start + 96 * HOUR]
    for piece in rng.permutation(4):
        deliver(project, between(table, cuts[piece], cuts[piece + 1]))
        assert unfit_days(project.graph.steps["substation_daily"], Span(start, start + 5 * DAY)) == []
    assert [len(day.load) for day in checked(project, Span(start, start + 95 * HOUR)).values()] == [24, 24, 23, 24]


def test_corrected_days_reconcile(project):
    deliver(project, steady("a", hours()[::7], jumps=[("2026-01-29T23:00", -700)]), steady("b"))
    (project.root / "corrections.csv").write_text(
        "substation_id,kind,time,until,old_close,new_open\n"
        "a,swap,2026-01-29 23:00,,1094,394\n"
        "b,void,2026-01-30 20:00,2026-02-01 03:00,,\n"
    )
    build_all(project)
    assert checked(project)["01-31"].estimated_load.tolist() == [4] * 24
    assert failures(project, RECONCILES) == {}


def test_a_rollover_and_a_huge_register_reconcile(tmp_path):
    project = make_project(tmp_path, HEAT.replace('"kWh"', '"kWh", rollover = 1e12'), start="2026-01-28")
    time = hours()[::5]
    wrapping = steady("a", time, opening=1e12 - 100, rate=2.1, jumps=[("2026-01-29T23:37", -1e12)])
    deliver(project, wrapping, steady("b", time, opening=987_654_321_000.123, rate=0.37))
    assert failures(project, RECONCILES) == {}


@pytest.mark.parametrize(
    ("gains", "reason"),
    [
        ({"energy_sum": 0.001}, "energy_sum is 48.001, but its hours add up to 48"),
        ({"energy_estimated": 1}, "energy_estimated is 1, but its hours add up to 0"),
        ({"energy_close": 5}, "energy_sum is 48, but the register advanced by 53"),
        ({"energy_open": 5, "energy_close": 5}, "energy_open is 1101, but the day before closed at 1096"),
        ({"reading_count": 1}, "reading_count is 25, but its hours add up to 24"),
    ],
)
def test_a_wrong_figure_fails_its_own_day_alone(project, gains, reason):
    deliver(project, steady("a"), steady("b"))
    tamper(project, "daily", "2026-01-30", "b", **gains)
    expected = {"01-30": f"meter b does not reconcile: {reason}"}
    assert failures(project, RECONCILES) == expected
    assert failures(project, RECONCILES, Span(at("2026-01-30"), at("2026-01-31"))) == expected


def test_a_negative_hour_is_found_inside_a_positive_day(project, monkeypatch):
    deliver(project, steady("a"))
    read = HourlyStep.read

    def with_a_negative_hour(*arguments):
        rows = read(*arguments)
        return with_columns(
            rows, {"energy_sum": values(rows, "energy_sum") - 3 * (values(rows, "time") == at("2026-01-30T23:00"))}
        )

    monkeypatch.setattr(HourlyStep, "read", with_a_negative_hour)
    assert failures(project, NOT_NEGATIVE) == {"01-30": "meter a is negative: energy_sum is -1 at 2026-01-30 23:00"}


def test_a_dead_meter_is_silent_until_it_is_retired(project):
    deliver(project, steady("a"), steady("dead", hours(last="2026-01-30T12:00")))
    assert list(failures(project, COVERAGE)) == ["01-30", "01-31", "02-01", "02-02"]
    assert failures(project, SILENCE)["02-02"] == "1 of 2 meters sent nothing: dead"
    assert list(failures(project, SILENCE)) == ["01-31", "02-01", "02-02"]
    assert checked(project)["01-30"].concerns == [("dead", 0.5, "gaps between readings")]
    last_day = checked(project, Span(at("2026-02-02"), WEEK.end))["02-02"]
    assert last_day.concerns == [("dead", 0, "silent; last reading on 2026-01-30")]

    (project.root / "devices.csv").write_text("substation_id,active_to\ndead,2026-01-30 12:30\n")
    build_all(project)
    assert failures(project, SILENCE) == failures(project, COVERAGE) == {}


@pytest.mark.parametrize("every_h", [6, 24, 7 * 24])
def test_a_meter_that_is_read_seldom_raises_no_warning_until_it_misses_readings(project, every_h):
    time = hours(last="2026-02-26")
    deliver(project, steady("a", time), steady("slow", time[3::every_h]))
    month = Span(time[0], time[-1])
    assert failures(project, SILENCE, month) == failures(project, COVERAGE, month) == {}
    deliver(project, steady("a", hours(last="2026-03-20")))
    assert list(failures(project, SILENCE, Span(at("2026-03-19"), at("2026-03-20")))) == ["03-19"]


def test_a_meter_in_service_is_not_forgotten(project):
    deliver(project, steady("a", hours(last="2026-06-01")), steady("dead", hours(last="2026-01-30T12:00")))
    [day] = checked(project, Span(at("2026-05-30"), at("2026-05-31"))).values()
    assert day.concerns == [("dead", 0, "silent; last reading on 2026-01-30")]


def test_a_large_fleets_days_are_checked_a_few_at_a_time_with_the_same_result(project, monkeypatch):
    deliver(project, steady("a", jumps=[("2026-01-29T10:00", 9000)]), steady("dead", hours(last="2026-01-30T12:00")))
    at_once, read, sizes = checked(project), HourlyStep.read, []
    monkeypatch.setattr(checks.days, "_HOURS_AT_A_TIME", 100)
    monkeypatch.setattr(HourlyStep, "read", lambda *given: sizes.append(len(given[2])) or read(*given))
    assert [day[1:4] for day in checked(project).values()] == [day[1:4] for day in at_once.values()]
    assert max(sizes) == 2 * 24 + 1


def test_a_doubt_and_a_swap_need_attention_and_a_short_glitch_does_not(project):
    spike = [("2026-01-29T10:00", 500_000), ("2026-01-29T11:00", -500_000)]
    deliver(project, steady("glitched", jumps=spike), steady("leapt", jumps=spike[:1]))
    deliver(project, steady("swapped", jumps=[("2026-01-29T10:00", -700)]))
    concerns = [(day, each.key, each.why) for day, found in checked(project).items() for each in found.concerns]
    assert concerns == [("01-29", "leapt", DOUBTS["stake"]), ("01-29", "swapped", "taken for a meter swap")]


def test_one_silent_meter_in_a_large_fleet_is_listed_but_fails_nothing(project):
    deliver(project, *(steady(f"m{i}") for i in range(60)), steady("dead", hours(last="2026-01-29")))
    assert failures(project, SILENCE) == failures(project, COVERAGE) == {}
    assert [concern.key for concern in checked(project)["02-01"].concerns] == ["dead"]


def test_a_measurement_without_counters_and_a_day_without_rows_are_checked(tmp_path):
    body = "\n".join(line for line in HEAT.splitlines() if "counters" not in line)
    project = make_project(tmp_path, body, start="2026-01-26")
    deliver(project, steady("a", np.append(hours(last="2026-01-29T12:00"), at("2026-02-02"))).drop(["energy_kwh"]))
    assert list(checked(project)["01-28"].verdicts) == [RECONCILES, SILENCE]
    assert list(failures(project, SILENCE)) == ["01-30", "01-31", "02-01"]
    assert checked(project, Span(at("2026-01-26"), at("2026-01-27")))["01-26"].concerns == []


def test_a_day_whose_hours_are_corrupt_waits_for_their_repair(project):
    deliver(project, steady("a"))
    for file in (project.root / "data" / "substation_scan").glob("*.parquet"):
        file.write_bytes(b"torn")
    assert checked(project) == {}
    build_all(project)
    assert len(checked(project)) == 6


@pytest.mark.parametrize("published_before", [False, True])
def test_a_day_that_fails_is_not_published_until_it_is_mended(influx, tmp_path, published_before):
    site = Site(influx, tmp_path)
    project = site.project(pull=False, now="2026-01-09")
    daily, publisher = (project.graph.steps[name] for name in ("substation_daily", "substation_daily_published"))
    span = Span(at("2026-01-05"), at("2026-01-08"))
    deliver(project, steady("a", hours("2026-01-05", "2026-01-07T23:00"), opening=5000), build=False)
    catch_up([step for step in project.graph.assets() if published_before or step is not publisher])

    def sums():
        return [point["energy_sum"] for point in site.days()]

    tamper(project, "daily", "2026-01-06", "a", energy_sum=7)

    build_all(project)
    assert sums() == ([48, 48, 46] if published_before else [48, 46])
    finding = standing(publisher).findings[0]
    assert finding.spans == [Span(at("2026-01-06"), at("2026-01-07"))]
    assert "not published, since meter a does not reconcile: energy_sum is 55" in finding.why
    assert due(publisher, patient=False) == []
    with pytest.raises(NotReady, match=r"substation_daily 2026-01-06 \(meter a does not reconcile"):
        build(publisher, span, force=True)
    assert 55 not in sums()

    build(daily, span, force=True)
    build_all(project)
    assert sums() == [48, 48, 46]
    assert standing(publisher).findings == []
