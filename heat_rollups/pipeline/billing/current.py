"""This module puts saved corrections into force before figures are shown, and finds lines that cannot take effect."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.lines import Lines
from heat_rollups.core.arrays.tables import spread, values
from heat_rollups.core.readings.corrections import Correction
from heat_rollups.core.time.spans import ALWAYS, DAY, Span, join_spans
from heat_rollups.pipeline.billing.tiers import built_span
from heat_rollups.pipeline.billing.wording import exact_time
from heat_rollups.pipeline.engine.build import catch_up
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.intake.corrections import adopted_corrections, unadopted
from heat_rollups.pipeline.project.project import CORRECTIONS_FILE
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.estimates import estimates_beyond_the_model, has_unvalued_estimates
from heat_rollups.pipeline.steps.scan import ScanStep
from heat_rollups.pipeline.steps.survey import survey_of
from heat_rollups.store.manifest import IS_STALE

_ROUNDS = 3  # an estimate that is put in force can release days, from which the model then learns


class Unsure(NamedTuple):
    """This class names the stored rows that must not be called final."""

    keys: list[str]  # meters whose corrections are saved, but not in force
    spans: list[Span]  # whole partitions that wait for a repair
    held: Lines | None = None  # the whole windows that a hold touches

    def mark(self, rows: pa.Table) -> pa.Table:
        """Return stored rows, which need `time` and `key`, with `final` made false wherever it cannot be relied on."""
        if "final" not in rows.column_names or not (self.keys or self.spans or self.held):
            return rows
        time = values(rows, "time")
        unsure = pc.is_in(rows["key"], pa.array(self.keys, pa.string())).to_numpy()
        for span in self.spans:
            unsure = unsure | ((time >= span.start) & (time < span.end))
        if self.held and self.held.size:
            unsure = unsure | spread(np.True_, self.held.meet(Lines.of_rows(rows))[1], rows.num_rows, False)
        final = pc.and_(rows["final"], pa.array(~unsure))
        return rows.set_column(rows.schema.get_field_index("final"), "final", final)


def make_current(step: Step) -> Unsure:
    """Adopt saved corrections, and repair what they change in `step`, unless the project is read-only.

    A bad line in corrections.csv or devices.csv raises, since none of the lines saved with it is in force.
    """
    if _unadopted_keys(step) and not step.project.store.read_only:
        _repair(step)
    value_estimates_anew(step)
    return unsure(step)


def value_estimates_anew(step: Step) -> None:
    """Put in force what the model says now of the `estimate` lines that leave their value to it."""
    nearby = (each for source in (*step.ancestors(), step) for each in source.dependants)
    tiers = [each for each in nearby if isinstance(each, DailyStep)]
    for daily in () if step.project.store.read_only else tiers:
        for _ in range(_ROUNDS):
            if has_unvalued_estimates(daily):
                _repair(daily)


def _repair(step: Step) -> None:
    store, built = step.project.store, [each for each in (*step.ancestors(), step) if each.inputs]
    ends = [last.end for each in built if not each.internal and (last := store.last(each.name))]
    inputs_first = sorted((each for each in built if not each.internal), key=lambda each: len(each.ancestors()))
    catch_up(inputs_first, within=Span(ALWAYS.start, max(ends, default=ALWAYS.start)))


def unsure(step: Step) -> Unsure:
    """Return which of a step's rows must not be called final, without adopting or repairing anything."""
    project = step.project
    stale = (span for each in (*step.ancestors(), step) for span in project.store.spans(each.name, ALWAYS, IS_STALE))
    return Unsure(_unadopted_keys(step), join_spans(project.calendar.cover(step.grain, span) for span in stale))


def _unadopted_keys(step: Step) -> list[str]:
    scans = (each for each in step.ancestors() if isinstance(each, ScanStep))
    return sorted({each.key for scan in scans for each in unadopted(step.project, scan.measurement)})


def idle_rulings(daily: DailyStep) -> list[str]:
    """Return a sentence for each ruling that cannot take effect. One that merely agrees with the readings still may."""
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
