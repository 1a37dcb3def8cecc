"""Before figures are shown: putting saved corrections into force, and marking what they have not reached."""

from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.tables import values
from heat_rollups.core.time.spans import ALWAYS, Span, join_spans
from heat_rollups.pipeline.engine.catch_up import catch_up
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.intake.corrections import unadopted
from heat_rollups.pipeline.steps.scan import ScanStep
from heat_rollups.store.manifest import IS_STALE


class Unsure(NamedTuple):
    """Stored rows that must not be called final."""

    keys: list[str]  # meters whose corrections are saved, but not in force
    spans: list[Span]  # whole partitions that wait for a repair

    def mark(self, rows: pa.Table) -> pa.Table:
        """Stored rows, with `time` and `key`, whose `final` is false wherever it cannot be relied on."""
        if "final" not in rows.column_names or not (self.keys or self.spans):
            return rows
        time = values(rows, "time")
        unsure = pc.is_in(rows["key"], pa.array(self.keys, pa.string())).to_numpy()
        for span in self.spans:
            unsure = unsure | ((time >= span.start) & (time < span.end))
        final = pc.and_(rows["final"], pa.array(~unsure))
        return rows.set_column(rows.schema.get_field_index("final"), "final", final)


def make_current(step: Step) -> Unsure:
    """Adopt saved corrections, and repair what they change in `step`, unless the project is read-only.

    A bad line in corrections.csv or devices.csv raises, since none of the lines saved with it is in force.
    """
    store = step.project.store
    if _unadopted_keys(step) and not store.read_only:
        built = [each for each in (*step.ancestors(), step) if each.inputs]
        ends = [last.end for each in built if (last := store.last(each.name))]
        inputs_first = sorted((each for each in built if not each.internal), key=lambda each: len(each.ancestors()))
        catch_up(inputs_first, within=Span(ALWAYS.start, max(ends, default=ALWAYS.start)))
    return unsure(step)


def unsure(step: Step) -> Unsure:
    """As `make_current`, without changing anything."""
    project = step.project
    stale = (span for each in (*step.ancestors(), step) for span in project.store.spans(each.name, ALWAYS, IS_STALE))
    return Unsure(_unadopted_keys(step), join_spans(project.calendar.cover(step.grain, span) for span in stale))


def _unadopted_keys(step: Step) -> list[str]:
    scans = (each for each in step.ancestors() if isinstance(each, ScanStep))
    return sorted({each.key for scan in scans for each in unadopted(step.project, scan.measurement)})
