"""This module reads a source into the raw tier, and notices when the source has changed since."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from heat_rollups.config.measurements import CascadeMeasurement
from heat_rollups.core.arrays.tables import align, extent, texts, values
from heat_rollups.core.readings.deliveries import is_pulled, pulled_number
from heat_rollups.core.time.spans import DAY, HOUR, Span, join_spans, subtract_spans
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine import failures
from heat_rollups.pipeline.engine.gate import unsealed
from heat_rollups.pipeline.intake.delivery import Delivery
from heat_rollups.pipeline.intake.land import Landed, land
from heat_rollups.pipeline.intake.push import earliest_allowed, move_start, stamp_through
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.store.edit import Edit
from heat_rollups.store.manifest import IS_COMPLETE, Partition, Stale
from heat_rollups.store.notes import Note

_READ_ROWS = 700_000
_LONGEST_READ = 31 * DAY
_READS_AT_ONCE = 2

Keep = Callable[[pa.Table, pa.Table], pa.Table]


class Earliest(Note):
    """This note holds the time of the source's earliest reading when it set the start, under the raw step's name."""

    kind = "earliest"
    time: int


class SourceAnswer(NamedTuple):
    span: Span
    asked_at: int
    fingerprints: dict[int, str]
    readings: pa.Table


def pull(raw: RawStep, span: Span, advance: Callable[[Span], None], keep: Keep | None = None) -> None:
    """Read the hours of `span` that have begun, and land them a few at a time.

    `keep` is given a stored log and what the source holds now, and returns the rows of the log to keep.
    """
    project = raw.project
    span = unsealed(project.store, raw, span).clip(Span(span.start, project.calendar.ceil("hour", project.clock())))
    for answer in read_source(raw, span):
        with failures.recorded(raw, answer.span):
            _land_answer(raw, answer, keep)
        advance(answer.span)
    # A counter's hour is read at both edges, so it needs the readings just outside it too.
    if raw.config.counters and not span.empty:
        _peek_outside(raw, span)


def read_source(raw: RawStep, span: Span) -> Iterator[SourceAnswer]:
    """Yield the source's readings in order, in pieces that fit in memory. The next pieces are read meanwhile."""
    length, start = HOUR, span.start
    asked: deque[tuple[Span, Future[SourceAnswer]]] = deque()
    with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
        while asked or start < span.end:
            while start < span.end and len(asked) < _READS_AT_ONCE:
                piece = Span(start, min(start + length, span.end))
                asked.append((piece, pool.submit(_ask, raw, piece)))
                start = piece.end
            piece, future = asked.popleft()
            if future.exception() and piece.end - piece.start > HOUR:
                # Go on by single hours, so that only the one at fault is recorded as failing.
                asked.clear()
                length, start = HOUR, piece.start
                continue
            with failures.recorded(raw, piece, clear=False):
                answer = future.result()
            hours = (piece.end - piece.start) // HOUR
            fitting = hours * _READ_ROWS // max(answer.readings.num_rows, 1)
            # An empty stretch says nothing of how dense the next one is.
            length = min(max(1, min(fitting, 4 * hours)) * HOUR, _LONGEST_READ if answer.readings.num_rows else DAY)
            yield answer


def find_start(raw: RawStep) -> None:
    """In a project with no configured start, let the source's earliest reading set it, once."""
    store = raw.project.store
    if not raw.project.config.start and store.get(Earliest, raw.name) is None:
        earliest = raw.source.earliest()

        def work(edit: Edit) -> None:
            assert earliest is not None
            move_start(edit, raw, max(earliest, earliest_allowed(raw)))
            edit.keep(Earliest(time=earliest), raw.name)

        if earliest is not None:
            store.change(work)


def sweep(raw: RawStep, span: Span) -> list[Span]:
    """Mark as stale, and return, the complete hours whose fingerprint is not the one last seen."""
    store, changed = raw.project.store, []
    for held in store.spans(raw.name, unsealed(store, raw, span), IS_COMPLETE):
        for start in range(held.start, held.end, DAY):
            day = Span(start, min(start + DAY, held.end))
            # Read first: if a run lands newer readings meanwhile, the worst is one needless re-read.
            hours = store.partitions(raw.name, day)
            seen = raw.source.fingerprints(day)
            differing = [hour.span for hour in hours if not hour.stale and hour.fingerprint != seen.get(hour.start, "")]
            store.change(partial(Edit.mark_stale, step=raw.name, spans=differing, reason=Stale.SOURCE))
            changed += differing
    return join_spans(changed)


def _ask(raw: RawStep, span: Span) -> SourceAnswer:
    # In this order, a reading that arrives in between shows as a change instead of being missed.
    return SourceAnswer(span, raw.project.clock(), raw.source.fingerprints(span), raw.source.read(span))


def _land_answer(raw: RawStep, answer: SourceAnswer, keep: Keep | None) -> Landed:
    through = answer.asked_at if isinstance(raw.config, CascadeMeasurement) else raw.horizon(answer.asked_at)

    def stamp(hour: Partition) -> Partition:
        return stamp_through(through, hour)._replace(
            fingerprint=answer.fingerprints.get(hour.start, ""),
            stale=hour.stale if hour.stale == Stale.CORRUPT else None,
        )

    def kept(log: pa.Table) -> pa.Table:
        if keep:
            return keep(log, answer.readings)
        return _without_restamped(log, answer.readings, list(raw.columns), answer.span.start)

    def work(edit: Edit) -> Landed:
        deliveries = [(pulled_number(edit.base), Delivery(answer.readings))]
        return land(edit, raw, [answer.span], deliveries, stamp=stamp, keep=kept)

    return raw.project.store.change(work)


def _peek_outside(raw: RawStep, span: Span) -> None:
    """Land the hour on each side without calling it complete, so that the edges of `span` are right at once."""
    project = raw.project
    around = Span(span.start - HOUR, span.end + HOUR)
    allowed = Span(project.lifetime().start, project.calendar.ceil("hour", project.clock()))
    known: Sequence[Span] = [span, *project.store.spans(raw.name, around, IS_COMPLETE)]
    for hour in subtract_spans([around.clip(allowed)], known):
        # That hour's own run will report what is wrong with it.
        with suppress(UserError):
            project.store.change(partial(_land_peek, raw, hour, raw.source.read(hour)))


def _land_peek(raw: RawStep, hour: Span, readings: pa.Table, edit: Edit) -> None:
    land(edit, raw, [hour], [(pulled_number(edit.base), Delivery(readings))])


def _without_restamped(log: pa.Table, at_source: pa.Table, fields: list[str], edge: int) -> pa.Table:
    """Drop a pulled reading that the source has lost, if one with its meter, hour and values has newly appeared.

    `edge` is the start of any hour. Where several readings look alike, none is dropped.
    """
    held, time = extent(log), values(at_source, "time")
    start, end = held.start - (held.start - edge) % HOUR, held.end + (edge - held.end) % HOUR
    at_source = at_source.filter((time >= start) & (time < end))  # a match lies in one of the log's hours
    _, (stored, present) = align(log, at_source)
    pulled = is_pulled(log)
    gone, new = pulled & ~np.isin(stored, present), ~np.isin(present, stored)
    if not (gone.any() and new.any()):
        return log

    def looks(readings: pa.Table) -> pa.Table:
        numbers = {f"field {name}": np.nan_to_num(values(readings, name), nan=np.inf) for name in fields}
        return pa.table({"key": texts(readings, "key"), "hour": (values(readings, "time") - edge) // HOUR, **numbers})

    old, mended = looks(log.filter(gone)).append_column("reading", [stored[gone]]), looks(at_source.filter(new))
    alike = mended.column_names
    matches = (
        old.join(mended, alike, join_type="inner").group_by(alike).aggregate([("reading", "min"), ([], "count_all")])
    )
    moved = values(matches, "reading_min")[values(matches, "count_all") == 1]
    return log.filter(~(pulled & np.isin(stored, moved)))
