"""Finding the lines of corrections.csv that change nothing, since a slip in a key or a time would go unseen."""

from collections import defaultdict
from collections.abc import Iterator

from heat_rollups.core.readings.corrections import Correction
from heat_rollups.core.time.spans import ALWAYS, Span, subtract_spans
from heat_rollups.pipeline.billing.wording import exact_time
from heat_rollups.pipeline.engine.gate import unrepeatable
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.project.project import CORRECTIONS_FILE
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.events import meter_events
from heat_rollups.pipeline.steps.fleet_days import last_heard
from heat_rollups.store.manifest import IS_STALE


def idle_rulings(daily: DailyStep) -> list[str]:
    """A sentence for each. One that waits for a repair, or for the meter's next reading, is not idle."""
    return list(dict.fromkeys(f"{_name(daily, ruling)} {why}" for ruling, why in _idle(daily)))


def _idle(daily: DailyStep) -> Iterator[tuple[Correction, str]]:
    project, scan = daily.project, daily.hourly.scan
    rulings = [each for each in scan.corrections() if each.kind != "inactive"]
    if not rulings or not project.store.last(daily.name):
        return
    assert isinstance(project, Pipeline)
    counters = {counter.field: name for name, counter in daily.config.counters.items()}
    heard = {field: last_heard(daily, name) for field, name in (counters or {"": ""}).items()}
    read_at = {field: dict(zip(own.keys.to_pylist(), own.at.tolist(), strict=True)) for field, own in heard.items()}
    known = set(project.graph.devices[daily.measurement].keys).union(*read_at.values())
    yield from ((each, "names a meter that has had no readings") for each in rulings if each.key not in known)

    on_steps = [each for each in rulings if each.is_ruling and not each.is_range and each.field in counters]
    if not on_steps or project.store.first(scan.name, ALWAYS, IS_STALE):
        return
    ruled, older = defaultdict(list), unrepeatable(project.store, scan, ALWAYS)
    for event in meter_events(daily.hourly, ALWAYS, [each.key for each in on_steps]).to_pylist():
        if event["ruled"] or event["doubt"] == "registers":
            ruled[event["key"], event["counter"]].append(Span(event["since"], event["until"] + 1))
    for each in on_steps:
        is_decided = each.start <= read_at[each.field].get(each.key, ALWAYS.start) or each.start > project.clock()
        if is_decided and subtract_spans([each.span], [*ruled[each.key, counters[each.field]], *older]):
            yield each, "matches no step that it could change; `heat-rollups review` gives the line for each doubt"


def _name(daily: DailyStep, ruling: Correction) -> str:
    return f"{CORRECTIONS_FILE}: the `{ruling.kind}` of {ruling.key} at {exact_time(daily.project, ruling.start)}"
