"""The project's problems in Dagster: an asset with a check for each topic, and a sensor that keeps both true."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import dagster as dg

from heat_rollups.core.time.spans import DAY, HOUR, Span
from heat_rollups.defs.assets.partitions import Partitions
from heat_rollups.defs.automation.alerts import latest_evaluation
from heat_rollups.pipeline.billing.holds import held_by_day
from heat_rollups.pipeline.engine import alerts
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.operate.problems import OWN_INCIDENTS, Problem, Survey
from heat_rollups.pipeline.steps.cascade import DailyStep

CHECKS = {
    "corrections": "Every line of corrections.csv and devices.csv can be read, and every ruling matches a step.",
    "inbox_files": "No file from inbox/ was rejected, or taken in with a flaw.",
    "partitions": "No partition is failing or outdated, or has been missing or stale for an hour.",
    "held_meters": "No meter's figures have been held for more than a day.",
}
_TIME_TO_CATCH_UP = HOUR
_PROBLEMS_SHOWN = 20


def problem_definitions(keys: Partitions) -> dg.Definitions:
    project, key, survey = keys.project, keys.problems_asset(), Survey(keys.project)

    @dg.asset(
        key=key,
        group_name=keys.name(next(iter(project.config.measurements))),  # the UI folds a graph of several groups
        description="What needs a person, as `heat-rollups status` lists it. The checks keep themselves up to date.",
        check_specs=[dg.AssetCheckSpec(name, asset=key, description=text) for name, text in CHECKS.items()],
    )
    def problems() -> dg.MaterializeResult:
        found = survey.problems()
        results = [dg.AssetCheckResult(**verdict) for verdict in _verdicts(found)]
        return dg.MaterializeResult(metadata={"problems": len(found)}, check_results=results)

    @dg.sensor(
        name=keys.name("problems"),
        minimum_interval_seconds=15,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Looks for what `heat-rollups status` would list. Each problem fails a check of the asset "
        f"{key.to_user_string()}, and is an open incident, until it is mended.",
    )
    def watch(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        cursor = json.loads(context.cursor or "{}")
        found = _without_patience(survey.problems(), cursor.setdefault("behind", {}), project.clock())
        for verdict in _verdicts(found):
            last = latest_evaluation(context.instance, dg.AssetCheckKey(key, verdict["check_name"]))[0]
            if not last or (last.passed, last.description) != (verdict["passed"], verdict["description"]):
                context.instance.report_runless_asset_event(dg.AssetCheckEvaluation(asset_key=key, **verdict))
        _follow_incidents(project, found, cursor.setdefault("alerted", {}))
        for daily in project.graph.of_kind(DailyStep):
            _check_days_again(daily, survey, cursor.setdefault("held", {}))
        context.update_cursor(json.dumps(cursor))
        return dg.SkipReason("\n".join([f"Problems: {len(found)}", *_lines(found)]))

    return dg.Definitions(assets=[problems], sensors=[watch])


def _without_patience(found: Sequence[Problem], behind_since: dict[str, int], now: int) -> list[Problem]:
    """Partitions that the sensors have had time to build no longer count as about to pass."""
    behind = {each.incident for each in found if each.topic == "partitions" and each.may_pass and each.incident}
    for incident in behind_since.keys() - behind:
        del behind_since[incident]
    overdue = {incident for incident in behind if now - behind_since.setdefault(incident, now) >= _TIME_TO_CATCH_UP}
    return [each._replace(may_pass=False) if each.incident in overdue else each for each in found]


def _verdicts(found: Sequence[Problem]) -> Iterator[dict[str, Any]]:
    """The arguments that a check's result and a runless evaluation share."""
    for topic in CHECKS:
        lasting = [each for each in found if each.topic == topic and not each.may_pass]
        is_error = any(each.fails for each in lasting)
        yield {
            "check_name": topic,
            "passed": not lasting,
            "severity": dg.AssetCheckSeverity.ERROR if is_error else dg.AssetCheckSeverity.WARN,
            "description": "\n".join(_lines(lasting)) or "Nothing needs a person.",
            "metadata": {"problems": len(lasting)},
        }


def _lines(found: Sequence[Problem]) -> list[str]:
    lines = [f"{each.asset} {each.text}".strip() for each in found[:_PROBLEMS_SHOWN]]
    return lines + ["`heat-rollups status` lists the rest."] * (len(found) > _PROBLEMS_SHOWN)


def _follow_incidents(project: Pipeline, found: Sequence[Problem], alerted: dict[str, list[int]]) -> None:
    """`alerted` has, for each incident, when it was sent and when its newest part had begun.

    A large fleet always has some meter held, so an open incident with a new part is sent again, at most once a day.
    """
    now, by_incident = project.clock(), defaultdict(list)
    for each in (each for each in found if each.topic in CHECKS and not each.may_pass):
        by_incident[each.incident].append(each)
    own = {incident for incident in alerts.open_incidents(project) if incident.startswith(OWN_INCIDENTS)}
    for incident in (own | alerted.keys()) - by_incident.keys():
        alerts.resolve(project, incident)
        alerted.pop(incident, None)
    for incident, parts in by_incident.items():
        sent_at, began = alerted.setdefault(incident, [now, parts[0].began])
        if parts[0].began > began and now - sent_at >= DAY:
            alerts.resolve(project, incident)
            alerted[incident] = [now, parts[0].began]
        alerts.open_incident(project, incident, parts[0].title, "\n".join(_lines(parts)))


def _check_days_again(daily: DailyStep, survey: Survey, seen: dict[str, dict[str, int]]) -> None:
    """A meter that is retired or listed changes how many are held on days whose rows stay as they are."""
    store = daily.project.store
    first, last = store.first(daily.name), store.last(daily.name)
    if not first or not last:
        return
    edges = daily.project.calendar.edges("day", Span(first.start, last.end))
    now = dict(zip(map(str, edges.tolist()), held_by_day(survey.holds(daily), edges).tolist(), strict=False))
    before = seen.get(daily.name, {})
    if changed := [Span(int(day), int(day) + 1) for day, count in now.items() if before.get(day, count) != count]:
        store.mark_untold(daily.name, changed)
    seen[daily.name] = now
