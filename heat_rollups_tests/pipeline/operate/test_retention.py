"""Retention drops readings and hours, and changes no figure. A project that keeps everything is the oracle."""

import os
import shutil
import time
from functools import partial

import numpy as np
import pyarrow as pa
import pytest

from heat_rollups.core.time.spans import ALWAYS, DAY, HOUR, MINUTE, Span
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.build import build
from heat_rollups.pipeline.engine.stateful import without_carry
from heat_rollups.pipeline.export import export
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.operate.housekeeping import GRACE, Garbage, collect_garbage, sweep_history
from heat_rollups.pipeline.operate.problems import ProblemFinder
from heat_rollups.pipeline.operate.retention import expire, expiries
from heat_rollups.pipeline.operate.verify import verify
from heat_rollups.store.manifest import HAS_CARRY
from heat_rollups_tests.billing import close, saved
from heat_rollups_tests.commands import add_dagster_files, run
from heat_rollups_tests.defs.conftest import instance  # noqa: F401
from heat_rollups_tests.defs.ticking import FIRST, LAST, Automation
from heat_rollups_tests.ingesting import HEADER, rows, run_ingest
from heat_rollups_tests.pipeline.operate.erasure.test_forget import forget
from heat_rollups_tests.projects import (
    HEAT,
    Clock,
    TableSource,
    at,
    build_again,
    build_all,
    deliver,
    make_project,
    readings,
)
from heat_rollups_tests.traces import traces

START = "2026-01-28"
SEAL = at("2026-01-31")
METRICS = """
[metrics.smooth]
type = "exponential_filter"
of = "substation.supply_temp_c"
alpha = 0.5
[metrics.total]
type = "running_total"
of = "substation.energy"
"""
KEEP_RAW, KEEP_HOURS = 'keep_raw = "10d"\n', 'keep_hours = "10d"\n'
FIGURES = ("hourly", "daily", "monthly", "events", "restatements", "smooth", "total")
SEALED = "before 2026-01-31 are sealed"


def use(key, first=START, last="2026-02-05", every=HOUR):
    """A register that follows the time of day, with noise that depends on the instant alone."""
    times = np.arange(at(first), at(last) + 1, every)
    hours = (times - at("2026-01-01")) / HOUR
    noise = np.round(np.sin(hours * 977 + len(key)), 2)
    register = np.round(1000 + len(key) * (5 * hours + 9 * np.sin(hours * np.pi / 12)) + noise / 4, 2)
    return readings(times, key, energy_kwh=register, supply_temp_c=70 + noise)


def figures(project, names=FIGURES, span=ALWAYS):
    """As text, in which NaN equals NaN."""
    return [f"{name} {row}" for name in names for row in export(project, name, span).to_pylist()]


def sweep(project):
    """Also lets the time pass after which unused files go."""
    said = expire(project)
    project.store.change(lambda edit: edit.drop(Garbage))
    for _ in range(2):
        project.clock.now += GRACE
        collect_garbage(project)
    project.clock.now -= 2 * GRACE
    return said


def stored_times(project, name):
    """In every file, used or not."""
    files = (file for file in project.store.files.names() if file.startswith(f"{name}/"))
    tables = [project.store.read_file(file) for file in files]
    return np.concatenate([table["time"].to_numpy() for table in tables if "time" in table.column_names])


@pytest.fixture(scope="module")
def january(tmp_path_factory):
    """January is closed. `house-b` has an outage across the day that is to be sealed."""
    project = make_project(tmp_path_factory.mktemp("kept"), HEAT + METRICS, start=START, clock=Clock("2026-02-10"))
    run_ingest(project, "old.csv", old=HEADER + rows(range(49), "house-of-files", START))
    run_ingest(project, "across.csv", across=HEADER + rows(range(49, 193), "house-of-files", START))
    away = use("house-b", last="2026-01-30T12:00"), use("house-b", first="2026-01-31T09:00")
    deliver(project, use("a", every=20 * MINUTE), *away)
    close(project)
    project.store.manifest.close()
    return project.root


@pytest.fixture
def opened(january, tmp_path):
    def opened(settings="", name="site"):
        root = shutil.copytree(january, tmp_path / name)
        return make_project(root, HEAT + settings + METRICS, start=START, clock=Clock("2026-02-10"))

    return opened


def test_raw_goes_up_to_each_meters_last_reading_and_no_figure_changes(opened):
    whole, project = opened(name="whole"), opened(KEEP_RAW)
    assert sweep(whole) == [] and "Disk in use: " in run(whole, "status")
    assert "The next sweep drops 2026-01-28 to 2026-01-30." in run(project, "status")

    assert sweep(project) == ["Dropped 2026-01-28 to 2026-01-30 from substation_raw."]

    assert (stored_times(project, "substation_raw") < SEAL).sum() == 3
    assert "is kept from 2026-01-31. The next sweep drops nothing." in run(project, "status")
    assert figures(project) == figures(whole)
    explained = run(project, "explain", "a", "2026-01-29")
    assert "They have expired" in explained and "= 120" in explained
    for each in (whole, project):
        deliver(each, use("house-b", "2026-01-31T00:20", "2026-01-31T00:20"), use("a", "2026-02-05", "2026-02-06"))
    assert figures(project) == figures(whole), "a late reading after the seal still moves the outage before it"
    assert verify(project, ALWAYS) == []
    assert [each.text for each in ProblemFinder(project).problems()] == [
        each.text for each in ProblemFinder(whole).problems()
    ]


def test_sealed_days_say_so_and_lose_nothing_else(opened):
    project = opened(KEEP_RAW)
    assert "Dropped 2026-01-28" in run(project, "repair")
    add_dagster_files(project)
    sealed = partial(figures, names=set(FIGURES) - {"monthly"}, span=Span(at(START), SEAL))
    before = sealed(project)

    said = run_ingest(project, "late.csv", late=HEADER + rows([3.5, 90.5], "house-of-files", START))
    assert "took 1 new reading; 0 corrected, 0 repeated" in said and "Left out: 1 reading. " in said and SEALED in said
    with pytest.raises(UserError, match=SEALED):
        run_ingest(project, "--undo", "old.csv")
    said = run_ingest(project, "--undo", "late.csv")
    assert "Removed 1 reading" in said and SEALED in said
    project = saved(project, "corrections.csv", "substation_id,kind,time,until\na,void,2026-01-29,2026-01-30\n")
    assert "`void` of a changes nothing in sealed days" in run(project, "status")
    project = make_project(
        project.root, HEAT.replace("200]", "2]") + KEEP_RAW + METRICS, start=START, clock=project.clock
    )
    assert SEALED in run(project, "backfill", "--from", START, "--to", "2026-01-31")

    assert sealed(project) == before
    assert "backfill --from 2026-02-01" in run(project, "status") and "2026-01-2" not in run(project, "status")
    assert verify(project, ALWAYS) == []


def test_hours_go_only_as_far_as_no_reading_can_change_them_and_their_days_stay(opened, instance):  # noqa: F811
    whole, project = opened(name="whole"), opened(KEEP_RAW + KEEP_HOURS + 'publish.hourly.folder = "out"\n')
    build_all(project)
    published = {path: path.read_bytes() for path in (project.root / "out").rglob("*.parquet")}
    site = Automation(project, instance)
    assert site.repair("daily_sweep") == [True]
    assert "house-b's reading of 2026-01-30 12:00 can still change" in run(project, "status")

    assert sweep(project) == ["Dropped 2026-01-28 to 2026-01-29 from substation_hourly."]

    kept = Span(at("2026-01-30"), ALWAYS.end)
    assert stored_times(project, "substation_scan").min() == kept.start - DAY
    build_again(project, Span(at(START), at("2026-02-05")))
    assert figures(project, ["hourly"]) == figures(whole, ["hourly"], kept)
    assert figures(project, FIGURES[1:]) == figures(whole, FIGURES[1:])
    assert all(path.read_bytes() == content for path, content in published.items())
    assert "= 120" in run(project, "explain", "a", "2026-01-28")
    assert verify(project, ALWAYS) == []
    days = site.run("daily_of_substation", tags={FIRST: START, LAST: "2026-01-31"})
    assert "are sealed" in instance.get_run_by_id(days.run_id).tags["why"]
    assert all(each.passed for each in days.get_asset_check_evaluations() if each.check_name == "reconciles")


def test_a_forgotten_meter_leaves_sealed_days_too_and_the_others_are_as_they_were(opened):
    whole, project = opened(name="whole"), opened(KEEP_RAW)
    sweep(project)
    for each in (whole, project):
        forget(each, "house-of-files")
    assert traces(project.root / "data", "house-of-files") == []
    assert figures(project, FIGURES[:4]) == figures(whole, FIGURES[:4])
    assert verify(project, ALWAYS) == []


def test_without_its_carry_counting_goes_on_from_the_last_readings(opened):
    sweep(project := opened(KEEP_RAW))
    store = project.store

    def sums():
        return [export(project, name)["energy_sum"].to_pylist() for name in ("daily", "monthly")]

    before = sums()
    store.change(lambda edit: edit.put(map(without_carry, edit.partitions("substation_scan", ALWAYS, HAS_CARRY))))
    build(project.graph.steps["substation_hourly"], Span(at(START), at("2026-02-05")), force=True)
    build_all(project)
    assert sums() == [pytest.approx(each) for each in before]


def test_a_metric_of_readings_that_is_added_later_begins_at_the_seal(opened):
    sweep(project := opened(KEEP_RAW))
    more = METRICS.replace("smooth", "smoother").replace("total]", "sum]").replace("0.5", '0.5\npublish.folder = "out"')
    build_all(project := make_project(project.root, HEAT + KEEP_RAW + more, start=START, clock=project.clock))
    assert [project.store.first(name).start for name in ("smoother", "smoother_files", "sum")] == [
        SEAL,
        SEAL,
        at(START),
    ]
    assert "error" not in run(project, "status")


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda project: setattr(project.clock, "now", at("2026-03-20")), "2026-02 is not closed"),
        (lambda project: deliver(project, use("a", "2026-01-29T00:10", "2026-01-29T00:10"), build=False), "is stale"),
        (lambda project: deliver(project, use("house-c", last="2026-01-29T06:00")), "a meter is held"),
    ],
)
def test_nothing_goes_that_is_left_to_close_build_or_answer(opened, change, why):
    change(project := opened(KEEP_RAW))
    [expiry] = expiries(project)
    assert why in expiry.obstacle and expiry.span.end <= at("2026-02-01" if "closed" in why else "2026-01-29T06:00")


def test_a_source_does_not_bring_expired_readings_back(tmp_path):
    soil = '[measurements.soil]\nkey = "probe"\nfields = ["moisture"]\nwindow = "1h"\nkeep_raw = "1d"\n'
    project = make_project(tmp_path, soil + TableSource.CONFIG, start=START, clock=Clock("2026-01-31T06:00"))
    times = np.arange(at(START), project.clock(), 30 * MINUTE)
    source, raw = TableSource(project, readings(times, "p", moisture=20)), project.graph.steps["soil_raw"]
    build_all(project)
    sweep(project)
    source.table = pa.concat_tables([source.table, readings(times + 1, "p", moisture=30)])
    sweep_history(raw)
    build(raw, Span(at(START), SEAL), force=True)
    build_all(project)
    assert export(project, "soil")["moisture"].to_pylist()[:72] == [20] * 48 + [25] * 24
    assert project.store.read(project.store.partitions(raw.name))["time"].to_numpy().min() == at("2026-01-30")
    assert verify(project, ALWAYS, source=True) == []


def test_keep_done_deletes_the_files_that_were_taken_in_long_ago(tmp_path):
    (tmp_path / "heat_rollups.toml").write_text('keep_done = "30d"\n' + HEAT)
    project = Pipeline.open(tmp_path, Clock())
    places = ["inbox/done/north/old.csv", "inbox/rejected/bad.csv", "inbox/new.csv"]
    for path in (tmp_path / place for place in places):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(HEADER)
        os.utime(path, (0, 0))  # as a copy of an old file has it
    project.clock.now = time.time_ns() + 29 * DAY
    assert expire(project) == []
    project.clock.now += 2 * DAY
    assert "deletes 1 file from inbox/done/" in run(project, "status")
    expire(project)
    assert [(tmp_path / place).exists() for place in places] == [False, True, True]


@pytest.mark.parametrize(
    ("settings", "why"), [('keep_raw = "13m"', "a day or more"), (KEEP_HOURS, "needs a `keep_raw` that is no longer")]
)
def test_a_limit_that_cannot_be_meant_is_refused(tmp_path, settings, why):
    with pytest.raises(UserError, match=why):
        make_project(tmp_path, HEAT + settings)
