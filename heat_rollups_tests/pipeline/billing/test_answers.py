"""Each line that `review` offers releases its hold, when it is pasted as told."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest

from heat_rollups.config.measurements import interval_fields
from heat_rollups.core.arrays.tables import values
from heat_rollups.core.time.spans import HOUR, SECOND
from heat_rollups.pipeline.billing.answers import PLACEHOLDER, Answers
from heat_rollups.pipeline.billing.current import idle_rulings, make_current
from heat_rollups.pipeline.billing.holds import holds
from heat_rollups.pipeline.export import export
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.events import DOUBTS
from heat_rollups_tests.billing import START, figures, hours, steady
from heat_rollups_tests.commands import add_dagster_files, reopened, run
from heat_rollups_tests.projects import HEAT, at, build_all, deliver, make_project, readings

CASES = Path(__file__).parents[1] / "cases"
TIME = hours("2026-01-20", "2026-02-12")
TRUE = 5000 + 2 * (TIME - TIME[0]) / HOUR
FAULT = at("2026-02-03 10:00")
AFTER = TIME >= FAULT
ROUNDS = 4  # a hold has no more answers


def meter(key, register, keep=slice(None)):
    return readings(TIME[keep], key, energy_kwh=register[keep], supply_temp_c=70)


def intervals(key, ends, used=2):
    return readings(ends - SECOND, key, **dict(zip(interval_fields("energy_kwh"), (used, 3600), strict=True)))


def faulty_fleet():
    """Each faulty meter is named after its cause, and what follows a space tells variants apart."""
    return [
        *(meter(f"healthy {number}", TRUE) for number in range(4)),
        meter("stake leap", TRUE + 9000 * AFTER),
        meter("stake swap in an outage", TRUE - 3000 * AFTER, ~AFTER | (TIME > FAULT + 72 * HOUR)),
        meter("stake reset in an outage", TRUE - TRUE[AFTER][60] * AFTER, ~AFTER | (TIME > FAULT + 72 * HOUR)),
        meter("too_new", TRUE - 3000 * (TIME[-2] <= TIME)),
        meter("recurring", np.where(AFTER, (TIME - at("2026-02-03")) // HOUR % 24 * 2 + 1, TRUE), TIME[-8] > TIME),
        meter("rollover", TRUE % 171.3),
        meter("pace unit", np.where(AFTER, 1000 * TRUE, TRUE)),
        meter("pace joules", np.where(AFTER, 3.6 * TRUE, TRUE)),
        meter("pace crossed", np.where(AFTER, 3 * TRUE - 12_000, TRUE)),
        meter("off_track zeros", np.where(AFTER, 0, TRUE)),
        meter("off_track last", TRUE + 9000 * (TIME[-1] == TIME)),
        meter("shortfall", np.minimum(TRUE, TRUE[AFTER][0])),
        meter("unusable", np.where(AFTER, -TRUE, TRUE)),
        meter("registers", TRUE - 3000 * AFTER),
        meter("silent", TRUE, ~AFTER),
        meter("no_value", np.where(AFTER, np.nan, TRUE)),
        intervals("healthy intervals", TIME[1:]),
        intervals("missing", np.delete(TIME[1:], range(100, 120))),
        intervals("overlap", np.sort(np.append(TIME[1:], FAULT + HOUR // 2))),
        intervals("excess", TIME[1:], np.where(AFTER[1:], 2000, 2)),
        intervals("silent intervals", TIME[~AFTER][1:]),
    ]


def answer_each(project, choice):
    """Pastes one line for each hold that has so many, and returns those holds."""
    daily, answered = project.graph.only(DailyStep), []
    answers, path = Answers(daily, holds(daily)), project.root / "corrections.csv"
    lines = path.read_text().splitlines() if path.exists() else []
    if preparation := answers.preparation():
        lines[:1] = [preparation[1]]
    for hold in holds(daily):
        if offered := [each.line for each in answers.to(hold) if each.line][choice : choice + 1]:
            lines.append(offered[0].replace(PLACEHOLDER, "0.01"))
            answered.append(hold)
    path.write_text("\n".join(lines) + "\n")
    make_current(daily)
    return answered


def assert_released(project, answered):
    daily = project.graph.only(DailyStep)
    left = [
        (hold.key, hold.cause, project.show_span(hold.span))
        for hold in holds(daily)
        if any(hold.key == each.key and not hold.span.clip(each.span).empty for each in answered)
    ]
    assert left == []
    assert idle_rulings(daily) == []


def copy_of(project, folder):
    shutil.copytree(project.root, folder)
    return type(project).open(folder, project.clock)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    (folder / "devices.csv").write_text("substation_id\nnever_reported\n")
    # As a spreadsheet saves it in much of Europe, and without the columns that most answers need.
    (folder / "corrections.csv").write_text(
        "Note;Time;Kind;Substation ID;old_close;new_open\nnew meter;23.01.2026 10:00;swap;registers;99000,5;0\n"
    )
    project = make_project(folder, start="2026-01-20")
    deliver(project, *faulty_fleet(), close_day=False)
    return project


def test_every_kind_of_doubt_is_in_the_fleet_and_has_an_answer(fleet):
    daily = fleet.graph.only(DailyStep)
    found, answers = holds(daily), Answers(daily, holds(daily))
    causes = {(hold.key, hold.cause) for hold in found}
    faulty = {table["key"][0].as_py() for table in faulty_fleet()} | {"never_reported"}
    faulty = {key for key in faulty if not key.startswith("healthy")}
    assert {hold.key for hold in found} == faulty
    assert {(key, key.split()[0]) for key in faulty} - causes == set()
    assert {hold.cause for hold in found} >= set(DOUBTS)
    assert {sum(bool(each.line) for each in answers.to(hold)) for hold in found} == set(range(1, ROUNDS + 1))


@pytest.mark.parametrize("choice", range(ROUNDS))
def test_each_offered_line_releases_its_hold(fleet, tmp_path, choice):
    project = copy_of(fleet, tmp_path / "copy")
    answered = answer_each(project, choice)
    assert_released(project, answered)
    if choice == 0:
        assert holds(project.graph.only(DailyStep)) == []
        days = figures(project, "daily").reset_index()
        assert days[~days["final"] & (days["time"] < "02-11")].empty
        for key in ("pace unit", "pace joules"):
            assert figures(project).loc[(key, "2026-02"), "energy_sum"] == pytest.approx(11 * 48)


def test_retiring_a_silent_meter_as_told_releases_it(fleet, tmp_path):
    project = copy_of(fleet, tmp_path / "copy")
    assert "set its `active_to` to 2026-02-03 09:00 in devices.csv" in run(project, "review", "--key", "silent")
    (project.root / "devices.csv").write_text("substation_id,active_to\nsilent,2026-02-03 09:00\n")
    assert run(project, "review", "--key", "silent") == "No meter is held.\n"
    assert figures(project, "daily").loc["silent", "final"].all()


def test_review_as_csv_has_a_row_for_each_hold_and_keeps_to_its_days(fleet):
    printed = run(fleet, "review", "--csv", "--to", "2026-01-23", "--key", "stake leap", "--key", "never_reported")
    [row] = csv.DictReader(printed.splitlines()[:2])
    assert (row["substation_id"], row["stake"], row["ongoing"]) == ("never_reported", "", "true")
    [row] = csv.DictReader(run(fleet, "review", "--csv", "--key", "stake leap").splitlines()[:2])
    assert (row["stake"], row["unit"], row["real_line"]) == ("9000", "kWh", ";2026-02-03 10:00;real;stake leap;;;;")
    assert "Replace the header of corrections.csv" in printed


def test_a_line_names_the_counter_and_the_hour_that_the_clock_shows_twice(tmp_path):
    body = HEAT + 'counters.volume = { field = "volume_m3", unit = "m3" }\n'
    project = make_project(tmp_path, body, timezone="Europe/Amsterdam", start="2026-10-20")
    time = hours("2026-10-20", "2026-10-29") + 1_500_000_000
    true = 100 + (time - time[0]) / HOUR
    leaping = true + 5000 * (time > at("2026-10-25 01:00"))
    deliver(project, readings(time, 'a, "b"', energy_kwh=true, volume_m3=leaping), readings(time, "c", energy_kwh=true))
    assert '"a, ""b""",real,2026-10-25 02:00:01.500000+01:00,,,volume\n' in run(project, "review")
    answered = answer_each(project, 1)
    assert len(answered) == 1
    assert_released(project, answered)


def ingested(folder, name, body=HEAT):
    project = make_project(folder, body, timezone="Europe/Amsterdam", start=None)
    assert "error" not in run(project, "ingest", CASES / f"{name}.csv")
    return reopened(project)


def total(project):
    return np.nansum(values(export(project, "daily"), "energy_sum"))


@pytest.mark.parametrize(
    ("name", "right", "event"),
    [
        ("stuck_digit", 5.76, "glitch"),
        ("small_rollback", 8.64, "swap"),
        ("rollback_after_unplug", 192, "swap"),
    ],
)
def test_a_fault_is_counted_rightly_or_is_off_by_no_more_than_is_held(tmp_path, name, right, event):
    project = ingested(tmp_path, name)
    at_stake = sum(hold.stake for hold in holds(project.graph.only(DailyStep)))
    assert total(project) == pytest.approx(right, abs=0.002 * right + at_stake)
    assert event in export(project, "events")["kind"].to_pylist()


@pytest.mark.parametrize(
    ("name", "cause", "answered_first"),
    [
        ("stale_clock", "stake", pytest.approx(48 + 2)),  # the misdated readings count in their own month
        ("unit_kwh_to_wh", "pace", pytest.approx(108)),
        ("daily_reset", "recurring", pytest.approx(4.32, rel=0.01)),
        ("int32_negative", "unusable", pytest.approx(216)),
        ("wrap16", "rollover", pytest.approx(384, rel=0.02)),
    ],
)
def test_a_file_in_doubt_is_held_until_any_of_its_answers_is_given(tmp_path, name, cause, answered_first):
    project = ingested(tmp_path / "held", name)
    assert holds(project.graph.only(DailyStep))[0].cause == cause
    assert "Make a file corrections.csv that starts with this line:\n" in run(project, "review")
    for choice in range(ROUNDS):
        copy = copy_of(project, tmp_path / str(choice))
        assert_released(copy, answer_each(copy, choice))
        assert choice or total(copy) == answered_first


def test_a_rollover_that_is_declared_as_told_counts_in_full(tmp_path):
    project = ingested(tmp_path, "wrap16")
    assert "set `rollover` for this meter in devices.csv" in run(project, "review")
    (tmp_path / "devices.csv").write_text("substation_id,rollover\nm1,65.536\n")
    add_dagster_files(project)
    assert "in every tier" in run(project, "backfill", "--from", "2026-02-02", "--to", "2026-02-10")
    assert run(project, "review") == "No meter is held.\n"
    assert total(reopened(project)) == pytest.approx(384)


def test_a_sensor_that_sends_on_change_is_weighted_by_time_and_held_for_its_missing_register(tmp_path):
    project = ingested(tmp_path, "on_change", HEAT.replace("count =", 'weight = "time", count ='))
    assert export(project, "daily")["temp_mean"][0].as_py() == pytest.approx(41.667, abs=0.001)
    assert [hold.cause for hold in holds(project.graph.only(DailyStep))] == ["no_value"]


def test_a_ruling_that_changes_nothing_is_reported(tmp_path):
    project = make_project(tmp_path, start=START)
    deliver(project, steady("a", jumps=[("2026-01-30 10:00", 9000)]))
    (tmp_path / "corrections.csv").write_text(
        "substation_id,kind,time\na,real,2026-01-30 10:00\na,real,2026-01-31 10:00\na,swap,2025-01-30 10:00\n"
        "a,swap,2026-02-09 10:00\na,swap,2062-01-30 10:00\nA,swap,2026-01-30 10:00\n"
    )
    build_all(project)
    reported = [line.partition(";")[0] for line in run(project, "review").splitlines() if line.startswith("corr")]
    assert reported == [
        "corrections.csv: the `swap` of a at 2025-01-30 10:00 matches no step that it could change",
        "corrections.csv: the `swap` of a at 2062-01-30 10:00 matches no step that it could change",
        "corrections.csv: the `swap` of A at 2026-01-30 10:00 names a meter that has had no readings.",
    ]


def test_a_real_that_just_misses_its_step_is_named_in_the_hold(tmp_path):
    project = make_project(tmp_path, start=START)
    deliver(project, steady("a", jumps=[("2026-01-30 10:00", 9000)]))
    (tmp_path / "corrections.csv").write_text("substation_id,kind,time\na,real,2026-01-30 12:00\n")
    assert "the `real` at 2026-01-30 12:00 is not on this step" in run(project, "review")


def test_a_key_that_starts_like_a_formula_is_guarded_in_its_line_which_still_releases_it(tmp_path):
    project = make_project(tmp_path, start=START)
    deliver(project, steady("=1+1", jumps=[("2026-01-30 10:00", 9000)]))
    assert "\n'=1+1,real,2026-01-30 10:00" in run(project, "review")
    assert_released(project, answer_each(project, 0))
