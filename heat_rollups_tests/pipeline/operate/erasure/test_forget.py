"""After `forget`, no byte and no decoded table of the project has the key, and the other meters are as they were."""

import json
import shutil
import sqlite3
from contextlib import chdir, closing
from datetime import date
from functools import partial
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from dagster._core.remote_origin import RegisteredCodeLocationOrigin, RemoteRepositoryOrigin
from dagster._core.scheduler.instigation import InstigatorState, InstigatorStatus, InstigatorType, SensorInstigatorData
from filelock import FileLock

from heat_rollups.cli import forget as command
from heat_rollups.connectors.influxdb.sink import InfluxSink
from heat_rollups.core.time.spans import ALWAYS, DAY, HOUR, Span
from heat_rollups.defs.backfill import backfill
from heat_rollups.defs.cluster.storage import open_instance
from heat_rollups.errors import UserError
from heat_rollups.pipeline.billing.closing import close_month, parse_month
from heat_rollups.pipeline.engine import alerts
from heat_rollups.pipeline.engine.build import build, catch_up
from heat_rollups.pipeline.export import export
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake.delivery import Delivery
from heat_rollups.pipeline.intake.push import push
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.intake.staging import Staged
from heat_rollups.pipeline.operate.erasure import forget as steps
from heat_rollups.pipeline.operate.erasure.forget import Erasure
from heat_rollups.pipeline.operate.problems import ProblemFinder
from heat_rollups.pipeline.operate.verify import check_files, verify
from heat_rollups.pipeline.project.scaffold import read_template
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.store.edit import Conflict, Edit
from heat_rollups.store.erasing import Eraser, Subject, stored_notes
from heat_rollups.store.manifest import IS_STALE, Partition
from heat_rollups_tests.influx_projects import Site, fleet_lines
from heat_rollups_tests.ingesting import HEADER, rows, run_ingest
from heat_rollups_tests.projects import HEAT, Clock, TableSource, at, build_all, deliver, make_project, readings
from heat_rollups_tests.store.old_stores import old_project
from heat_rollups_tests.traces import traces

KEY = "Søndergade-17"
ANY_SPELLING = "ndergade-17"  # JSON spells the ø otherwise
NEIGHBOUR = "Søndergade-19"
START = at("2026-01-30")
NOW = "2026-02-04"
EXPORTS = ("hourly", "daily", "monthly", "events", "total", "seen")
CONFIG = f"""{HEAT}publish.daily.folder = "out/daily"
publish.hourly.folder = "out/hourly"
[metrics.total]
type = "running_total"
of = "substation.energy"
where = {{ district = "north" }}
publish.folder = "out/total"
"""
METRICS = """
from heat_rollups import metric

@metric(of="substation.daily")
def seen(rows, state):
    state = dict(state or {})
    for key in rows["substation_id"]:
        state[key] = state.get(key, 0) + 1
    return rows[["time", "substation_id"]].assign(days=[state[key] for key in rows["substation_id"]]), state
"""
USERS_OWN = ["corrections.csv", "devices.csv"]
lines = partial(rows, first="2026-01-30")


def opened(root):
    return Pipeline.open(root, Clock(NOW))


def forget(project, key=KEY, before=None, yes=True):
    said = []
    with chdir(project.root), patch.object(command, "say", said.append), patch.object(Pipeline, "open") as opens:
        opens.return_value = project
        command.run_forget(key, before, yes=yes)
    return "\n".join(said)


def figures(project, key=None, exports=EXPORTS):
    """As text, in which NaN equals NaN."""
    return {name: str(export(project, name, keys=[key] if key else ()).to_pylist()) for name in exports}


def assert_only_others(project, others, key=KEY, other=NEIGHBOUR):
    assert figures(project, other, others) == others
    assert set(figures(project, key, others.keys() - {"monthly"}).values()) == {"[]"}
    # The statement lists whatever devices.csv does.
    assert not any(row["energy_sum"] > 0 for row in export(project, "monthly", keys=[key]).to_pylist())


def use(key, start=START, days=4):
    time = np.arange(start, start + days * DAY + 1, HOUR)
    return readings(time, key, energy_kwh=1000 + 10 * (time - START) / HOUR, supply_temp_c=70)


@pytest.fixture(scope="module")
def lived_in(tmp_path_factory):
    """A project that has had the key in every place that it can be."""
    root = tmp_path_factory.mktemp("erasure") / "site"
    project = make_project(root, CONFIG, start="2026-01-30", clock=Clock(NOW))
    (root / "metrics.py").write_text(METRICS)
    (root / "dagster.yaml").write_text(read_template("dagster.yaml"))
    (root / "devices.csv").write_text(f"substation_id,district,max_rate\n{KEY},north,90\n{NEIGHBOUR},north,\n")
    (root / "corrections.csv").write_text(
        f"substation_id,kind,time,until,value\n{KEY},estimate,2026-01-30 03:00,2026-01-30 06:00,33\n"
    )
    unusable = f"noon,{KEY},5,70\n2026-01-30 01:30,{KEY},1,2,3,4\nnoon,{NEIGHBOUR},6,70\n"
    first = HEADER + lines([*range(30), *range(60, 80)], KEY) + lines(range(97), NEIGHBOUR) + unusable
    run_ingest(project, "first.csv", first=first)
    close_month(project.graph.only(DailyStep), parse_month(project, "2026-01"))
    with chdir(root):
        assert backfill(project, Span(START, START + 4 * DAY)) == {}
    late = "time,energy_kwh,supply_temp_c\n2026-01-30 09:00,1091,71\n2026-02-01 00:00,1400,70\nnoon,1,1\n"
    run_ingest(project, f"{KEY}.csv", "--key", KEY, **{KEY: late})
    alerts.alert(project, "checks/silence", "A meter is silent", f"No readings from {KEY}.\nLook at it.")
    for name in ("first", KEY):
        (root / f"{name}.csv").unlink()
    project.store.manifest.close()
    return root


@pytest.fixture
def project(lived_in, tmp_path):
    return opened(shutil.copytree(lived_in, tmp_path / "site"))


def test_nothing_is_left_and_the_others_are_as_they_were(project):
    places = {"/".join(path.split("/")[:2]) for path in traces(project.root, ANY_SPELLING)}
    assert places > {"data/seen", "data/substation_raw.deliveries", "data/substation_scan.spans", "out/hourly"}
    assert places > {"data/substation_daily.invoiced", "data/substation_daily.restatements", "data/manifest.sqlite"}
    assert traces(project.root / ".dagster", ANY_SPELLING) and len(traces(project.root / "set_aside", KEY)) == 2
    others = figures(project, NEIGHBOUR)

    said = forget(project)

    assert "51 rows of substation_raw, 2026-01-30 to 2026-02-02" in said
    assert "'corrections.csv', 'devices.csv'" in said and "backups" in said and "outage estimates" in said
    assert traces(project.root, ANY_SPELLING) == USERS_OWN
    assert_only_others(project, others)
    assert verify(project, ALWAYS) == []
    [set_aside] = (project.root / "set_aside").iterdir()
    assert NEIGHBOUR in set_aside.read_text()
    assert pq.read_table(project.root / "out/hourly").num_rows == export(project, "hourly").num_rows
    assert alerts.open_incidents(project)["checks/silence"]["text"].endswith("was erased.)\nLook at it.")
    with chdir(project.root):  # Dagster can still read its history
        assert backfill(project, Span(START, START + DAY)) == {}
    deliver(project, use(NEIGHBOUR, START + 4 * DAY, days=1))
    assert traces(project.root, ANY_SPELLING) == USERS_OWN


def test_with_before_the_rest_is_what_the_later_readings_alone_give(project, tmp_path):
    day = at("2026-02-01")
    raw = project.store.read(project.store.partitions("substation_raw")).drop_columns("delivery")
    later = raw.filter([row["key"] != KEY or row["time"] >= day for row in raw.to_pylist()])
    clean = make_project(tmp_path / "clean", CONFIG, start="2026-01-30", clock=Clock(NOW))
    for name in ("metrics.py", "devices.csv"):
        shutil.copy(project.root / name, clean.root)
    deliver(clean, later)
    others = figures(project, NEIGHBOUR)

    forget(project, before=date(2026, 2, 1))

    compared = ("hourly", "daily", "events", "total", "seen")
    assert figures(project, KEY, compared) == figures(clean, KEY, compared)
    assert figures(project, NEIGHBOUR) == others
    assert export(project, "monthly", Span(START, day), [KEY]).num_rows == 0
    for path in (path for path in traces(project.root, KEY) if path.endswith(".parquet")):
        table = pq.read_table(project.root / path) if path.startswith("out") else project.store.read_file(path[5:])
        if "time" in table.column_names:
            is_roster = ".roster/" in path  # whose rows each stand for many days
            times = table["first_heard"] if is_roster else table["time"].cast(pa.timestamp("ns")).cast(pa.int64())
            assert not (np.array(table.column(1).to_pylist())[times.to_numpy() < day] == KEY).any(), path
    assert verify(project, ALWAYS) == []


def test_an_interval_that_began_before_the_day_goes_whole_and_stays_out(tmp_path):
    project = make_project(tmp_path, start="2026-01-01", clock=Clock("2026-05-01"))
    months = "time,substation_id,energy_kwh\n" + "".join(f"2026-0{month}-01,{KEY},2800\n" for month in (1, 2, 3))
    flags = ["--interval", "energy_kwh", "--stamped", "start"]
    run_ingest(project, "months.csv", *flags, months=months)

    forget(project, before=date(2026, 2, 15))

    for _ in range(2):
        assert verify(project, ALWAYS) == []
        for tier in ("hourly", "daily"):
            assert np.nansum(export(project, tier)["energy_sum"].to_numpy()) == pytest.approx(2800)
        assert "Left out: 2 readings" in run_ingest(project, "months.csv", "--again", *flags)


def test_the_cursors_of_sensors_lose_the_key(project):
    """0.4.0 listed the inbox's files in its cursor."""
    cursors = {"inbox": str([f"{KEY}.csv"]), "problems": json.dumps({"alerted": {f"file/{KEY}.csv": [1, 0]}})}
    with chdir(project.root), open_instance(project) as instance:
        location = RemoteRepositoryOrigin(RegisteredCodeLocationOrigin("site"), "repository")
        for name, cursor in (cursors | {"other": NEIGHBOUR}).items():
            origin, data = location.get_instigator_origin(name), SensorInstigatorData(cursor=cursor)
            instance.add_instigator_state(
                InstigatorState(origin, InstigatorType.SENSOR, InstigatorStatus.RUNNING, data)
            )
        forget(project)
        left = {state.name: state.instigator_data.cursor for state in instance.all_instigator_state()}
    assert left == {"inbox": None, "problems": None, "other": NEIGHBOUR}
    assert traces(project.root / ".dagster", ANY_SPELLING) == []


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    ("owner", "name", "calls"),
    [(Eraser, "erase", 2), (steps, "catch_up", 0), (steps, "delete_unused", 0), (steps, "vacuum_manifest", 0)],
)
def test_running_it_again_finishes_after_a_kill(project, owner, name, calls):
    others, real, left = figures(project, NEIGHBOUR), getattr(owner, name), iter(range(calls))

    def dying(*arguments, **options):
        if next(left, None) is None:
            raise Killed
        return real(*arguments, **options)

    with patch.object(owner, name, dying), pytest.raises(Killed):
        forget(project)
    forget(project := opened(project.root))
    assert traces(project.root, ANY_SPELLING) == USERS_OWN
    assert_only_others(project, others)
    assert verify(project, ALWAYS) == []


def test_an_erasure_that_was_cut_short_is_a_problem_until_it_is_finished(project):
    def reported():
        return "behind/erasure" in {each.incident for each in ProblemFinder(opened(project.root)).problems()}

    with patch.object(steps, "catch_up", side_effect=Killed), pytest.raises(Killed):
        forget(project)
    assert reported()
    forget(opened(project.root))
    assert not reported()


def test_nothing_changes_without_consent_or_for_an_unknown_key(project):
    revision = project.store.revision()
    with pytest.raises(UserError, match="add --yes"):
        forget(project, yes=False)
    with patch("sys.stdin"), patch("typer.confirm", return_value=False), pytest.raises(UserError, match="nothing was"):
        forget(project, yes=False)
    with pytest.raises(UserError, match="check the key's spelling"):
        forget(project, "Søndergade-1")
    with pytest.raises(UserError, match="from 1990 to today"):
        forget(project, before=date(2062, 2, 1))
    with FileLock(project.root / ".dagster/serve.lock"), pytest.raises(UserError, match="stop `heat-rollups serve`"):
        forget(project)
    assert project.store.revision() == revision


def staged(raw, table):
    return Delivery(table[:0], staged=Staged.of(raw, [lambda: table]))


def test_old_readings_stay_out_and_new_ones_count(tmp_path):
    project = make_project(tmp_path, start="2026-01-30", clock=Clock(NOW))
    raw = project.graph.only(RawStep)
    deliver(project, both := pa.concat_tables([use(KEY), use(NEIGHBOUR)]))
    read_before = staged(raw, use(KEY))
    forget(project)
    with pytest.raises(UserError, match="forgotten while the file was being read"):
        push(raw, [read_before])
    push(raw, [staged(raw, both), staged(raw, use(KEY))])
    deliver(project, both, use(KEY))
    assert traces(tmp_path, KEY) == []
    project.clock.now += 2 * DAY
    deliver(project, use(KEY, at(NOW) + DAY, days=1))
    assert export(project, "daily", keys=[KEY])["energy_sum"].to_pylist() == [240]


def test_a_source_does_not_bring_it_back(tmp_path):
    project = make_project(tmp_path, HEAT + TableSource.CONFIG, start="2026-01-30", clock=Clock(NOW))
    TableSource(project, pa.concat_tables([use(KEY), use(NEIGHBOUR)]))
    build_all(project)
    forget(project)
    build(project.graph.only(RawStep), Span(START, START + 5 * DAY), force=True)
    build_all(project)
    assert traces(tmp_path, KEY) == []
    assert verify(project, ALWAYS, source=True) == []


def test_any_table_with_a_key_is_covered_and_no_writer_commits_a_deleted_file(tmp_path):
    project = make_project(tmp_path, start="2026-01-30", clock=Clock(NOW))
    store, table = project.store, pa.table({"amount": [1.0, 2.0], "key": [KEY, NEIGHBOUR]})
    rival = Edit(store.manifest, store.files)
    rival.write([Partition("other", START, START + DAY, START + DAY)], table[1:], np.array([0, 1]), {})
    day = Partition("ledger", START, START + DAY, START + DAY)
    store.change(lambda edit: edit.write([day], table, np.array([0, 2]), {}))
    forget(project)
    assert store.read(store.partitions("ledger")).to_pylist() == table[1:].to_pylist()
    with pytest.raises(Conflict):
        rival.commit()


@pytest.mark.parametrize("format", [1, 2])
@pytest.mark.parametrize(("key", "other"), ["ab", "ba"])
def test_history_of_an_earlier_release_is_erased_without_a_backfill(tmp_path, format, key, other):
    project = opened(old_project(tmp_path / "old", format))
    deliver(project, use(key, at("2026-02-02"), 1), use(other, at("2026-02-02"), 1), build=False)
    catch_up(project.graph.assets())
    exports = ("hourly", "daily", "monthly", "restatements", "doubled")
    others = figures(project, other, exports)
    tiers = ("substation_scan", "substation_hourly", "substation_daily")
    stale = {name: project.store.spans(name, ALWAYS, IS_STALE) for name in tiers}

    said = forget(project, key)

    # The new readings reach into the release's last hour, which holds back the metrics until a backfill.
    assert "broken: metric" in said and "total: some of it waits" in said
    assert_only_others(project, others, key, other)
    assert stale == {name: project.store.spans(name, ALWAYS, IS_STALE) for name in stale}
    for table in map(pq.read_table, (project.root / "data").rglob("*.parquet")):
        for chunk in table["key"].chunks if "key" in table.column_names else ():
            assert key not in getattr(chunk, "dictionary", chunk).to_pylist()
    assert not [note for note in stored_notes(project.store) if f'"{key}"' in note.json.replace("\\", "")]
    assert list(check_files(project, ALWAYS)) == []


def test_a_reader_of_the_manifest_is_not_passed_over_in_silence(tmp_path):
    project = make_project(tmp_path, start="2026-01-30", clock=Clock(NOW))
    deliver(project, use(KEY))
    with closing(sqlite3.connect(tmp_path / "data/manifest.sqlite")) as reader:
        reader.executescript("BEGIN")
        reader.execute("SELECT * FROM heat_rollups_state").fetchall()
        with patch("heat_rollups.store.erasing._WAIT_FOR_READERS_S", 0.1), pytest.raises(UserError, match="is reading"):
            Erasure(project, Subject(KEY)).run()


@pytest.mark.parametrize("deletes", [True, False])
def test_published_points_go_and_publishing_goes_on(tmp_path, influx, monkeypatch, deletes):
    influx.require_deletes()
    site = Site(influx, tmp_path)
    influx.write(site.raw, *fleet_lines())
    build_all(project := site.project())
    others = [point for point in site.hours() + site.days() if point["substation_id"] == "b"]
    if not deletes:
        monkeypatch.setattr(InfluxSink, "_can_delete", lambda *_: False)
    with (
        patch.object(InfluxSink, "erase", side_effect=UserError("down")),
        pytest.raises(UserError, match="not finished"),
    ):
        forget(project, "a")

    said = forget(project, "a")

    points = site.hours() + site.days()
    assert [point for point in points if point["substation_id"] == "b"] == others
    assert {point["energy_sum"] for point in points if point["substation_id"] == "a"} == (set() if deletes else {0})
    assert f"the source, InfluxDB's bucket '{site.raw}'" in said and ("set to zero" in said) != deletes
    build(project.graph.steps["substation_daily_published"], Span(at("2026-01-05"), at("2026-01-07")), force=True)


@pytest.mark.parametrize("before", [None, date(2026, 2, 1)])
def test_the_ledger_of_closes_loses_the_meter_and_nothing_is_carried_for_that(tmp_path, before):
    project = make_project(tmp_path, start="2026-01-30", clock=Clock("2026-03-05"))
    daily = project.graph.only(DailyStep)
    deliver(project, use(KEY, days=1), use(NEIGHBOUR, days=1), use("steady", days=32))
    close_month(daily, parse_month(project, "2026-01"), estimate=True)
    deliver(project, use(KEY, days=32), use(NEIGHBOUR, days=32))
    close_month(daily, parse_month(project, "2026-02"))
    assert traces(tmp_path / "data/substation_daily.ledger", KEY)
    others = figures(project, NEIGHBOUR, ["monthly"])

    forget(project, before=before)

    assert figures(project, NEIGHBOUR, ["monthly"]) == others
    assert traces(tmp_path / "data/substation_daily.ledger" if before else tmp_path, KEY) == []
    left = export(project, "monthly", Span(at("2026-02-01"), at("2026-04-01")), [KEY]).to_pylist()
    assert [row["energy_to_invoice"] for row in left] == ([28 * 240, 2 * 240] if before else [])


def test_neither_an_old_ruling_nor_an_old_file_gives_figures_again(project):
    forget(project)
    with (project.root / "corrections.csv").open("a") as file:
        file.write(f"{NEIGHBOUR},real,2026-02-01 03:00,,\n")
    said = run_ingest(project, "old.csv", old=HEADER + lines(range(9), KEY) + lines(range(5), NEIGHBOUR))
    assert "5 repeated" in said and "Left out: 9 readings" in said
    assert traces(project.root / "data", ANY_SPELLING) == []
