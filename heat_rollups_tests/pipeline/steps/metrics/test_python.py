import pandas as pd
import pytest

from heat_rollups import metric
from heat_rollups.core.time.spans import ALWAYS, DAY, HOUR, Span
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.gate import outdated
from heat_rollups.pipeline.export import export
from heat_rollups.pipeline.operate.verify import verify
from heat_rollups.pipeline.steps.metrics.call import pack, unpack
from heat_rollups_tests.pipeline.steps.metrics.helping import (
    START,
    TOTAL,
    backfill,
    errors,
    exported,
    noons,
    project_with,
    series,
)
from heat_rollups_tests.projects import at, build_all, command, deliver, readings

MEAN = """
@metric(of="substation.raw")
def mean(rows):
    return rows.groupby("substation_id").agg(value=("supply_temp_c", "mean"))
"""
COUNT = """
@metric(of="substation.daily")
def days(rows, state):
    seen = rows.groupby("substation_id").size().add(state if state is not None else 0, fill_value=0)
    return seen, seen
"""


def failure(folder, code):
    """The one error of a project that also has healthy metrics, which are built all the same."""
    (folder / "metrics").mkdir()
    (folder / "metrics" / "healthy.py").write_text(MEAN)
    project = project_with(folder, TOTAL, code)
    deliver(project, noons("a", [0, 1]), build=False)
    [error] = errors(project).values()
    assert series(project, "total", "a") == [1, 2]
    assert series(project, "mean", "a") == [70, 70]
    return error


def test_the_decorator_leaves_a_plain_function_and_checks_its_arguments():
    assert metric(of="substation.raw", where={"district": "north"})(len) is len
    with pytest.raises(UserError, match="per: input should be 'hour' or 'day'"):
        metric(of="substation.raw", per="week")


def test_both_of_the_repeated_autumn_hours_get_their_own_row(tmp_path):
    project = project_with(tmp_path, code=MEAN, timezone="Europe/Copenhagen", start=None)
    first = at("2026-10-25T02:00+02:00")
    deliver(project, readings([first, first + 1, first + HOUR, first + HOUR + 1], "a", supply_temp_c=[60, 0, 70, 80]))
    assert exported(project, "mean") == {("a", first): 60, ("a", first + HOUR): 75}


def test_a_function_with_a_state_is_also_called_for_empty_partitions(tmp_path):
    project = project_with(tmp_path, code=COUNT, start="2026-01-01")
    deliver(project, noons("a", [0, 2]), noons("b", [2]))
    assert (series(project, "days", "a"), series(project, "days", "b")) == ([1, 1, 2], [1])


def test_the_frame_is_the_functions_own_and_any_columns_can_come_back(tmp_path):
    code = """
    from shared import LIMIT

    @metric(of="substation.hourly", per="day", options={"word": "hot"})
    def labels(rows, edges, word):
        assert (rows["final"].dtype, rows["sample_count"].dtype, rows["substation_id"].dtype) == (bool, int, "str")
        rows.loc[:, "temp_mean"] += 1
        hot = rows["temp_mean"] > LIMIT
        result = rows[["substation_id", "time"]].assign(hot=hot, label=hot.map({True: word}), until=edges[-1])
        return result.assign(nothing=None)[::-1]
    """
    (tmp_path / "shared.py").write_text("LIMIT = 80")
    project = project_with(tmp_path, code=code)
    assert export(project, "labels").num_rows == 0
    deliver(project, noons("a", [0], 70))
    deliver(project, noons("a", [1, 2], [80, 70]), noons("b", [1], 70))
    table = export(project, "labels")
    assert table.column_names == ["time", "substation_id", "hot", "label", "until", "nothing"]
    assert table["substation_id"].to_pylist() == ["a", "a", "b", "a"]
    assert table["hot"].to_pylist() == [False, True, False, False]
    assert table["label"].to_pylist() == [None, "hot", None, None]
    assert table["until"][0].as_py() == "2026-01-06T00:00:00+00:00"
    assert verify(project, ALWAYS) == []  # although it cuts its batches elsewhere


def test_a_raised_version_waits_for_a_backfill_and_old_columns_go_with_it(tmp_path):
    deliver(project_with(tmp_path, TOTAL, COUNT), noons("a", [0, 1]))
    newer = COUNT.replace('daily"', 'daily", version=2').replace("return seen,", "return seen.rename('twice') * 2,")
    project = project_with(tmp_path, TOTAL, newer)
    assert [step.name for step in project.graph.assets() if outdated(project.store, step)] == ["days"]
    deliver(project, noons("a", [2]), noons("b", [0]))
    assert series(project, "days", "a") == [1, 2, None]
    assert series(project, "days", "a", "twice") == [None, None, 6]
    backfill(project, "days")
    assert export(project, "days").column_names == ["time", "substation_id", "twice"]
    assert (series(project, "days", "a", "twice"), series(project, "days", "b", "twice")) == ([2, 4, 6], [2, 2, 2])


def test_the_length_of_its_partitions_cannot_change(tmp_path):
    deliver(project_with(tmp_path, code=MEAN), noons("a", [0]))
    project = project_with(tmp_path, code=MEAN.replace('raw"', 'raw", per="day"'))
    with pytest.raises(UserError, match="give it a new name"):
        backfill(project, "mean", Span(START, START + DAY))


def test_late_readings_that_came_while_its_file_was_broken_are_not_missed(tmp_path):
    deliver(project_with(tmp_path, code=COUNT), noons("a", [0, 2]))
    broken = project_with(tmp_path, code=COUNT + "def (")
    deliver(broken, noons("a", [1]), build=False)
    assert list(errors(broken)) == ["faulty_metrics_py"]
    with pytest.raises(UserError, match=r"metrics\.py, line 6: SyntaxError"):
        export(broken, "days")
    project = project_with(tmp_path, code=COUNT)
    build_all(project)
    assert series(project, "days", "a") == [1, 2, 3]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return rows['typo']", "failed on 2026-01-05 12:00: metrics.py, line 4: KeyError: 'typo'"),
        ("raise SystemExit(3)", "metrics.py, line 4: SystemExit: 3"),
        ("pass", "it returned NoneType, but must return a DataFrame"),
        ("return rows, {}", "give the function a parameter `state`"),
        ("return rows[['time', 'supply_temp_c']]", "needs a column `substation_id`; it has time, supply_temp_c"),
        ("return rows[['time', 'substation_id']]", "needs a column of values"),
        ("return rows.assign(time=rows.time + pd.Timedelta('1h'))", "a row at 2026-01-05 13:00, outside the partition"),
        ("return rows.assign(time=rows.time.dt.tz_localize(None))", "must be timestamps with a time zone"),
        ("return pd.concat([rows, rows])", "several rows for a at 2026-01-05 12:00"),
        ("return pd.concat([rows, rows.energy_kwh], axis=1)", "several columns named `energy_kwh`"),
        ("return rows.assign(substation_id=None)", "a row without a `substation_id`"),
        ("return rows.assign(many=[[1, 2]])", "`many` in its result holds mixed values"),
        ("return rows.groupby('substation_id').agg({'energy_kwh': ['min']})", "name each column with plain text"),
        ("return rows.assign(x=1 if rows.time[0].day == 5 else 'one')", "text in `x`, which has held numbers"),
    ],
)
def test_a_failing_function_is_named_and_stops_no_other_asset(tmp_path, body, message):
    error = failure(tmp_path, f'\n@metric(of="substation.raw")\ndef bad(rows):\n    {body}\n')
    assert error.startswith("metric `bad`") and "metrics.py, line" in error and message in error


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("\ndef bad(:\n", "metrics.py, line 2: SyntaxError"),
        ("\nimport no_such_thing" + COUNT, "`days` could not be loaded: metrics.py, line 2: ModuleNotFoundError"),
        (COUNT.replace("daily", "weekly"), '(metrics.py, line 2): `of` is "substation.weekly"; choose among substa'),
        (COUNT.replace('")\ndef', '", verison=2)\ndef') + MEAN.replace("def mean", "def other"), "mean `version`?"),
        (COUNT.replace('")\ndef', '", version=N)\ndef'), "write `version` as a plain value"),
        (COUNT.replace('")\ndef', '", columns=["heat"])\ndef'), "substation.daily has no column `heat`"),
        (COUNT.replace('")\ndef', '", per="hour")\ndef'), "cannot be read by the hour"),
        (COUNT.replace('(of="substation.daily")', ""), "name each argument"),
        (COUNT.replace("def days", "def total"), "rename the metric"),
        (COUNT.replace("state):", "state, more):"), "(metrics.py, line 2) failed on 2026-01-05: TypeError"),
        (COUNT.replace("seen, seen", "seen"), "`return frame, state`"),
        (COUNT.replace("seen, seen", "seen, {1}"), "its state cannot be stored (it holds a set)"),
    ],
)
def test_a_faulty_file_or_declaration_is_named_and_stops_no_other_asset(tmp_path, code, message):
    assert message in failure(tmp_path, code)


def test_export_runs_no_metrics_code(tmp_path):
    project = project_with(tmp_path, code='\nopen(__file__ + ".ran", "w").close()' + MEAN)
    deliver(project, noons("a", [0]))
    (tmp_path / "metrics.py.ran").unlink()
    assert ",a,70\n" in command(tmp_path, "export", "mean").stdout
    assert ",a," in command(tmp_path, "export", "daily").stdout
    assert not (tmp_path / "metrics.py.ran").exists()


def test_a_state_comes_back_as_it_was_and_equal_states_have_equal_bytes():
    times = pd.date_range("2026-01-05", periods=3, tz="Europe/Copenhagen")
    frame = pd.DataFrame({"key": ["a", "b", "long name"], "time": times, "n": [1, 2, 3]}).set_index("key")
    pd.testing.assert_frame_equal(unpack(pack(frame)), frame)
    pd.testing.assert_series_equal(unpack(pack(frame["n"])), frame["n"])
    assert pack(frame[:2]) == pack(pd.concat([frame[:1], frame[1:2]]))
    assert pack({"a": frame["n"].sum(), "b": 0.1}) == pack({"b": 0.1, "a": 6})
    assert pack(pd.Series(pd.Categorical(["a"], ["a", "b"]))) == pack(pd.Series(pd.Categorical(["a"])))
