"""Projects with metrics, and the plain loops that their rows must equal."""

from datetime import datetime, timedelta
from textwrap import dedent

from heat_rollups.core.time.spans import ALWAYS, DAY, HOUR, SECOND, Span
from heat_rollups.pipeline.engine.build import build, catch_up
from heat_rollups.pipeline.export import export
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups_tests.projects import HEAT, Clock, at, make_project, readings

START = at("2026-01-05")
TOTAL = '\n[metrics.total]\ntype = "running_total"\nof = "substation.reading_count"\n'
FILTER = '\n[metrics.smooth]\ntype = "exponential_filter"\nof = "substation.supply_temp_c"\nalpha = 0.25\n'


def project_with(folder, tables="", code=None, **options):
    folder.mkdir(parents=True, exist_ok=True)
    if code is not None:
        # Line 1 of the file is the import, so that the code's lines count as they stand in the test.
        (folder / "metrics.py").write_text("import pandas as pd; from heat_rollups import metric" + dedent(code))
    return make_project(folder, HEAT + tables, **{"clock": Clock("2027-06-01")} | options)


def reopened(project):
    return Pipeline.open(project.root, project.clock)


def noons(key, days, temp=70.0):
    """A reading at noon of each of these days after the start."""
    return readings([START + day * DAY + 12 * HOUR for day in days], key, supply_temp_c=temp)


def exported(project, name, column="value"):
    table = export(project, name)
    places = list(zip(table["substation_id"].to_pylist(), table["time"].cast("int64").to_pylist(), strict=True))
    assert len(set(places)) == len(places)
    return dict(zip(places, table[column].to_pylist(), strict=True))


def series(project, name, key, column="value"):
    return [value for (meter, _), value in sorted(exported(project, name, column).items()) if meter == key]


def errors(project):
    return {name: str(error) for name, error in catch_up(project.graph.assets()).items()}


def backfill(project, name, span=None):
    step = project.graph.steps[name]
    built = project.store.spans(step.inputs[0].name, ALWAYS)
    build(step, span or Span(built[0].start, built[-1].end), force=True)


def plain_filter(history, alpha):
    """`history` maps (key, time) to a temperature."""
    latest, result = {}, {}
    for (key, time), x in sorted(history.items()):
        if 1 <= x <= 200:
            latest[key] = result[key, time] = alpha * x + (1 - alpha) * latest[key] if key in latest else x
    return result


def plain_totals(amounts, zone, restart=None):
    """`amounts` maps (key, time) to a number. The rows reach to the day of the last one."""
    dated = [(key, datetime.fromtimestamp(time // SECOND, zone).date(), x) for (key, time), x in amounts.items()]
    day, last = min(day for _, day, _ in dated), max(day for _, day, _ in dated)
    totals, result = {}, {}
    while day <= last:
        if day.day == 1 and (restart == "month" or (restart == "year" and day.month == 1)):
            totals = dict.fromkeys(totals, 0)
        for key, _, x in (entry for entry in dated if entry[1] == day):
            totals[key] = totals.get(key, 0) + x
        midnight = int(datetime(day.year, day.month, day.day, tzinfo=zone).timestamp()) * SECOND
        result |= {(key, midnight): total for key, total in totals.items()}
        day += timedelta(days=1)
    return result
