"""This module applies the limits on what is kept: `keep_raw`, `keep_hours` and `keep_done`.

Rows expire up to a midnight, and only as far as nothing there is left to build, close or answer. The steps that read
them are sealed up to that midnight. Hours and days are cut from the scan, so expired raw seals neither: a meter that
comes back after a year still has its energy shared out over that year.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.config.measurements import CascadeMeasurement, interval_fields
from heat_rollups.core.arrays.tables import NO_ROWS, concat, key_codes, values
from heat_rollups.core.readings.corrections import Correction, correct_readings, retirements
from heat_rollups.core.readings.validity import valid_only
from heat_rollups.core.time.spans import ALWAYS, DAY, Span, subtract_spans
from heat_rollups.core.words import counted
from heat_rollups.pipeline.billing.holds import holds
from heat_rollups.pipeline.engine.build import catch_up, prepare
from heat_rollups.pipeline.engine.gate import pending
from heat_rollups.pipeline.engine.stateful import StatefulStep, without_carry
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake.corrections import adopted_corrections
from heat_rollups.pipeline.intake.problems import DONE, INBOX_FOLDER, file_problems
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.operate.status import standing
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.closed_months import closed_months, month_name
from heat_rollups.store.edit import Edit
from heat_rollups.store.erasing import without_rows
from heat_rollups.store.manifest import HAS_CARRY, IS_OPEN
from heat_rollups.store.notes import Note
from heat_rollups.store.sealing import drop_rows, seal
from heat_rollups.store.view import View

# An hour is cut from rows this far back, by their grain. A gap is shared out by the weeks before it.
_READ_BACK = {"hour": DAY, "day": 92 * DAY}


class Applied(Note):
    """This note holds the corrections that were in force when their days were sealed, under the measurement's name."""

    kind = "applied"
    corrections: list[Correction]


class Expiry(NamedTuple):
    step: Step  # raw or hourly
    span: Span  # what the next sweep drops
    obstacle: str  # why more that is old enough must stay, if any must

    def __str__(self) -> str:
        project, name = self.step.project, self.step.name
        is_expired = self.step.expired_until(project.store) > ALWAYS.start
        said = [f"{name} is kept from {project.show_day(self.span.start)}." if is_expired else f"{name} is kept whole."]
        said += [f"The next sweep drops {'nothing' if self.span.empty else project.show_span(self.span)}."]
        return " ".join(said + [f"More is old enough, but {self.obstacle}."] * bool(self.obstacle))


def expiries(project: Pipeline) -> Iterator[Expiry]:
    """Yield what is due to expire under each `keep_raw` and `keep_hours`."""
    for raw in project.graph.of_kind(RawStep):
        config = raw.config
        if config.keep_raw:
            yield _expiry(project, raw, config.keep_raw, [])
        if isinstance(config, CascadeMeasurement) and config.keep_hours:
            yield _expiry(project, project.graph.tiers(raw.measurement)[0], config.keep_hours, _open_ends(raw))


def expire(project: Pipeline) -> list[str]:
    """Drop what is due to go, and say what went. The store's files are deleted by the garbage collection."""
    said = []
    for step, span, _ in [each for each in expiries(project) if not each.span.empty]:
        derived = [each for each in project.graph.assets(step.measurement) if each.inputs and not each.publishes]
        prepare(derived)
        readers = [*step.internal_inputs, step, *step.dependants]
        for reader in readers:
            if isinstance(reader, StatefulStep) and reader.sealed_until(project.store) < span.end:
                reader.keep_carry_at(span.end)
        if project.store.change(partial(_drop, step, readers, span)):
            said.append(f"Dropped {project.show_span(span)} from {step.name}.")
        catch_up(derived, patient=True)  # a new carry has what follows it looked at again
    if files := old_inbox_files(project):
        for path in files:
            path.unlink(missing_ok=True)
        said.append(f"Deleted {counted(len(files), 'file')} from {INBOX_FOLDER}/{DONE}/.")
    return said


def old_inbox_files(project: Pipeline) -> list[Path]:
    """Return the files without a problem that entered done/ over `keep_done` ago. Moving sets the change time."""
    if not project.config.keep_done:
        return []
    oldest, found = project.clock() - project.config.keep_done, []
    needed = {project.root / problem.file for problem in file_problems(project)}
    for path in (project.root / INBOX_FOLDER / DONE).rglob("*"):
        with suppress(FileNotFoundError):
            if path.is_file() and path not in needed and path.stat().st_ctime_ns < oldest:
                found.append(path)
    return found


def too_late(raw: RawStep) -> list[Correction]:
    """Return the corrections that begin in sealed days and came after the seal. Retiring a meter is never too late."""
    store = raw.project.store
    if (applied := store.get(Applied, raw.measurement)) is None:
        return []
    written = _beginning_in(store, raw, Span(ALWAYS.start, raw.sealed_until(store)))
    return [each for each in written if each not in applied.corrections]


def _expiry(project: Pipeline, step: Step, keep: int, more: Sequence[tuple[int, str]]) -> Expiry:
    start = max(project.lifetime().start, step.expired_until(project.store))
    old = Span(start, max(start, project.calendar.floor("day", project.clock() - keep)))
    found = [] if old.empty else [*_unfinished(project, step, old), *more]
    end, obstacle = min((each for each in found if each[0] < old.end), key=itemgetter(0), default=(old.end, ""))
    return Expiry(step, Span(start, max(start, project.calendar.floor("day", max(start, end)))), obstacle)


def _unfinished(project: Pipeline, step: Step, old: Span) -> Iterator[tuple[int, str]]:
    """Yield, for each thing that still needs the step's old rows, the instant from which it does and the reason."""
    store = project.store
    if not step.inputs and (end := step.readings_end(project.clock())) < old.end:
        yield end, f"the readings are complete only up to {project.show(end)}"
    for each in (each for each in (step, *step.descendants()) if not each.internal):
        for finding in standing(each).findings:
            for span in (span for span in finding.spans if span.end > old.start):
                yield span.start, f"{each.name} is {finding.state} from {project.show(span.start)}"
    for daily in (each for each in project.graph.of_kind(DailyStep, step.measurement) if each.tier.counters):
        for open_time in subtract_spans([old], closed_months(store, daily, old))[:1]:
            yield open_time.start, f"{month_name(daily, open_time)} is not closed"
        for hold in holds(daily, old):
            yield hold.since, f"a meter is held from {project.show(hold.since)}; see `heat-rollups review`"


def _open_ends(raw: RawStep) -> list[tuple[int, str]]:
    """Return from when hours must stay, and why. A meter's next reading is shared out back to its last one."""
    project, store = raw.project, raw.project.store
    expired = raw.expired_until(store)
    found = [(expired, "hours go only after their raw readings have")]
    last = store.read(store.partitions(raw.name, Span(ALWAYS.start, expired)), ["time", "key"])
    for row in last.sort_by("time")[:1].to_pylist():
        why = f"the time since {row['key']}'s reading of {project.show(row['time'])} can still change"
        found.append((row["time"], f"{why}; if the meter has gone, give it an `active_to`"))
    return found


def _drop(step: Step, readers: Sequence[Step], span: Span, edit: Edit) -> bool:
    """Drop and seal `span`, and return True, unless another writer has changed those days since they were chosen."""
    if edit.spans(step.name, span, IS_OPEN) or any(pending(edit, each, span) for each in readers):
        return False
    if isinstance(step, RawStep):
        drop_rows(edit, step.name, span.end, _last_readings(edit, step, span.end))
        drop_rows(edit, step.log_name, span.end)
        applied = (edit.get(Applied, step.measurement) or Applied(corrections=[])).corrections
        newly = _beginning_in(edit, step, Span(step.expired_until(edit), span.end))
        edit.keep(Applied(corrections=applied + newly), step.measurement)
    for source in step.internal_inputs:
        drop_rows(edit, source.name, step.project.calendar.floor("day", span.end - _READ_BACK[source.grain]))
    for reader in step.dependants:
        edit.put(map(without_carry, edit.partitions(reader.name, Span(ALWAYS.start, span.end), HAS_CARRY)[:-1]))
    seal(edit, sealed={each.name: span.end for each in readers}, expired={step.name: span.end})
    return True


def _beginning_in(view: View, raw: RawStep, span: Span) -> list[Correction]:
    corrections = adopted_corrections(view, raw.measurement)
    return [each for each in corrections if each.kind != "inactive" and span.start <= each.start < span.end]


def _last_readings(view: View, raw: RawStep, before: int) -> pa.Table:
    """Return each counter's last reading of each meter in service, from which counting can go on without a carry."""
    corrections, kept = adopted_corrections(view, raw.measurement), NO_ROWS
    for piece in view.scan(raw.name, Span(ALWAYS.start, before)) if raw.config.counters else ():
        rows = concat([kept, piece]).unify_dictionaries().combine_chunks()
        kept = rows.filter(_is_last(rows, raw, corrections))
    retired = pa.array([key for key, end in retirements(corrections).items() if end <= before], pa.string())
    return without_rows(kept, pc.is_in(kept["key"], retired).to_numpy()) if kept.num_rows else kept


def _is_last(rows: pa.Table, raw: RawStep, corrections: Sequence[Correction]) -> np.ndarray:
    """Mark each meter's last row with a valid value that is not void, for each counter. Rows are in order of time."""
    [batch] = rows.to_batches()
    counting = pa.table(correct_readings(batch, [each for each in corrections if each.kind == "void"]))
    (codes, names), is_last = key_codes(rows), np.zeros(rows.num_rows, bool)
    for counter in raw.config.counters.values():
        register, used = values(counting, counter.field), values(counting, interval_fields(counter.field)[0])
        with_value = np.flatnonzero((valid_only(register, counter) >= 0) | ~np.isnan(used))
        last = np.full(len(names), -1)
        np.maximum.at(last, codes[with_value], with_value)
        is_last[last[last >= 0]] = True
    return is_last


def disk_in_use(project: Pipeline) -> str:
    def size_of(folder: Path) -> int:
        total = 0
        for path in folder.rglob("*"):
            with suppress(FileNotFoundError):
                total += path.stat().st_size if path.is_file() else 0
        return total

    sizes = {
        "the store": project.store.files.size(),
        f"{INBOX_FOLDER}/": size_of(project.root / INBOX_FOLDER),
        "Dagster's history": size_of(project.root / ".dagster"),
    }
    return "Disk in use: " + ", ".join(f"{size / 1e6:,.1f} MB for {name}" for name, size in sizes.items()) + "."
