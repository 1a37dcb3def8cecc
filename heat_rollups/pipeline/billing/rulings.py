"""Finding the lines of corrections.csv that cannot take effect, since a slip in a key or a year would go unseen."""

from collections.abc import Iterator

import pyarrow as pa

from heat_rollups.core.readings.corrections import Correction
from heat_rollups.core.time.spans import ALWAYS, DAY
from heat_rollups.pipeline.billing.tiers import built_span
from heat_rollups.pipeline.billing.wording import exact_time
from heat_rollups.pipeline.intake.corrections import adopted_corrections
from heat_rollups.pipeline.project.project import CORRECTIONS_FILE
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.estimates import estimates_beyond_the_model
from heat_rollups.pipeline.steps.survey import survey_of


def idle_rulings(daily: DailyStep) -> list[str]:
    """Return a sentence for each. A line that only agrees with the readings is not idle, since it may do so later."""
    return list(dict.fromkeys(f"{_name(daily, ruling)} {why}" for ruling, why in _idle(daily)))


def _idle(daily: DailyStep) -> Iterator[tuple[Correction, str]]:
    rulings = [each for each in adopted_corrections(daily.project.store, daily.measurement) if each.kind != "inactive"]
    if not rulings or built_span(daily).empty:
        return
    roster, listed = survey_of(daily).roster.of(pa.array([each.key for each in rulings])), set(daily.devices.keys)
    for ruling, first_heard in zip(rulings, roster.first_heard.tolist(), strict=True):
        is_on_a_step = ruling.is_ruling and not ruling.is_range
        is_too_early = ruling.start < first_heard - DAY and first_heard < ALWAYS.end and ruling.new_open is None
        if first_heard == ALWAYS.end and ruling.key not in listed:
            yield ruling, "names a meter that has had no readings"
        elif is_on_a_step and ruling.field and (is_too_early or ruling.start > daily.project.clock()):
            yield ruling, "matches no step that it could change; `heat-rollups review` gives the line for each doubt"
    for line in estimates_beyond_the_model(daily):
        yield line, "has no value, and no day of that meter is known for the model to go by; write the quantity"


def _name(daily: DailyStep, ruling: Correction) -> str:
    return f"{CORRECTIONS_FILE}: the `{ruling.kind}` of {ruling.key} at {exact_time(daily.project, ruling.start)}"
