"""This module lands deliveries, which is the one way for readings to enter or leave the raw tier."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.aggregates import offsets_of
from heat_rollups.core.arrays.hour_index import HourIndex
from heat_rollups.core.arrays.tables import concat, joined, row_edges
from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.core.readings.deliveries import Merged, is_echo, merge, numbered
from heat_rollups.core.readings.validity import field_rules
from heat_rollups.core.time.spans import HOUR, Span, join_spans
from heat_rollups.errors import UserError
from heat_rollups.pipeline.intake.delivery import Delivery
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.project.forgotten import forgotten
from heat_rollups.store.edit import Edit, file_groups
from heat_rollups.store.files import CorruptFile
from heat_rollups.store.manifest import Partition, Stale, partitions
from heat_rollups.store.view import View


class Landed(NamedTuple):
    added: int = 0  # negative when readings were taken out
    corrected: int = 0
    kept_out: int = 0  # with a value that had been replaced before
    sealed: int = 0  # left out, since their days are sealed


def land(
    edit: Edit,
    raw: RawStep,
    spans: Sequence[Span],
    deliveries: Sequence[tuple[int, Delivery]],
    *,
    stamp: Callable[[Partition], Partition] = lambda partition: partition,
    keep: Callable[[pa.Table], pa.Table] | None = None,
    advance: Callable[[int], None] = lambda readings: None,
) -> Landed:
    """Merge numbered deliveries into the hours of `spans`, which hold all their readings.

    `stamp` sets how far each of those hours is known. `keep` gives the rows of a stored log that are to stay.
    """
    spans = join_spans(spans)
    hours = joined((np.arange(*span, HOUR) for span in spans), np.int64)
    stored, logs = (
        {partition.start: partition for span in spans for partition in edit.partitions(name, span)}
        for name in (raw.name, raw.log_name)
    )
    drafts = [stamp(stored.get(hour) or Partition(raw.name, hour, hour + HOUR, hour)) for hour in hours.tolist()]
    erased = forgotten(edit)
    at_hand = _index(raw, [(number, some.without(erased).readings) for number, some in deliveries])
    staged = [(number, some.staged, some.staged.counts(hours)) for number, some in deliveries if some.staged.num_rows]
    incoming = sum((counts for _, _, counts in staged), at_hand.counts(hours))
    held = np.array([draft.rows for draft in drafts], np.int64)
    corrupt = np.array([draft.stale == Stale.CORRUPT for draft in drafts], bool)
    touched = (incoming > 0) | ((held > 0) & (keep is not None)) | (corrupt & raw.pulled)
    is_sealed = hours < raw.sealed_until(edit)
    touched &= ~is_sealed

    results, to_merge = [(list[Partition](), Landed(sealed=int(incoming[is_sealed].sum())))], touched.copy()
    for number, delivery, counts in staged:
        alone = touched & (counts > 0) & (counts == incoming + held) & ~corrupt & (number == delivery.number)
        for index in np.flatnonzero(alone):
            if hour := delivery.hand_over(drafts[index]):
                edit.put([hour])
                results.append(([hour], Landed(hour.rows)))
                to_merge[index] = False
                advance(hour.rows)

    def land_hours(chosen: np.ndarray) -> tuple[list[Partition], Landed]:
        arrivals = [at_hand.take(hours[chosen]), *(some.take(hours[chosen], number) for number, some, _ in staged)]
        result = _rewrite(edit, raw, [drafts[index] for index in chosen], stored, logs, concat(arrivals), keep)
        advance(int(incoming[chosen].sum()))
        return result

    merging = np.flatnonzero(to_merge)
    results += map_threaded(land_hours, (merging[group] for group in file_groups((incoming + held)[merging])))
    changed = [partition for some, _ in results for partition in some]
    for draft in (drafts[index] for index in np.flatnonzero(~touched)):
        old = stored.get(draft.start)
        if old is None or old.through != draft.through:
            changed.append(draft._replace(told=False))
            edit.put(changed[-1:])
        elif draft != old:
            edit.put([draft])
    raw.mark_dependants(edit, changed, stored)
    raw.project.pin_meanings(edit)
    return Landed(*map(sum, zip(*(landed for _, landed in results), strict=True)))


def choose_again(raw: RawStep, span: Span) -> None:
    """Decide anew which values count where a reading came more than once, under today's `valid` and `missing`."""

    def work(edit: Edit) -> None:
        if contested := edit.spans(raw.log_name, span, partitions.c.rows > 0):
            hours = [hour for each in contested for hour in edit.spans(raw.name, each)]
            land(edit, raw, hours, [], keep=lambda log: log)

    raw.project.store.change(work)


def _index(raw: RawStep, deliveries: Sequence[tuple[int, pa.Table]]) -> HourIndex:
    """Index the deliveries by hour, as one log. Small ones are joined, or each hour would be in as many pieces."""
    logs = [numbered(readings, number) for number, readings in deliveries if readings.num_rows]
    groups = [logs[group] for group in file_groups(np.array([log.num_rows for log in logs], np.int64))]
    tables = [concat(group).combine_chunks() if len(group) > 1 else group[0] for group in groups]
    return HourIndex.of(concat(tables), partial(raw.project.calendar.floor, "hour"))


def stored_log(raw: RawStep, span: Span) -> pa.Table:
    store = raw.project.store
    logs = {log.start: log for log in store.partitions(raw.log_name, span)}
    return _read_logs(store, store.partitions(raw.name, span), logs)


def _read_logs(view: View, hours: Sequence[Partition], logs: dict[int, Partition]) -> pa.Table:
    """Return every delivery of these raw hours. An hour in which no reading came twice is its own log."""
    return view.read([log if (log := logs.get(hour.start)) and log.rows else hour for hour in hours])


def _rewrite(
    edit: Edit,
    raw: RawStep,
    drafts: list[Partition],
    stored: dict[int, Partition],
    logs: dict[int, Partition],
    incoming: pa.Table,
    keep: Callable[[pa.Table], pa.Table] | None,
) -> tuple[list[Partition], Landed]:
    log, lost = _salvage(edit, drafts, logs)
    is_its_own_log = not any(logs[draft.start].rows for draft in drafts if draft.start in logs)
    if is_its_own_log and not lost and is_echo(log, incoming):
        merged = Merged(log)
    else:
        log = keep(log) if keep and log.num_rows else log
        merged = merge(log, raw.with_every_field(incoming), drafts[0].start, field_rules(raw.config))

    edges = np.array([draft.start for draft in drafts] + [drafts[-1].end])
    rows = row_edges(merged.current, edges)
    for draft, count in zip(drafts, np.diff(rows), strict=True):
        if draft.start in lost and count < draft.rows:
            raise UserError(
                f"{lost[draft.start]}. It held {draft.rows:,} readings of {raw.project.show_span(draft.span)}, and "
                f"only {count:,} are at hand; ingest all that hour's files together, or restore it from a backup"
            )
    summaries = raw.summaries(merged.current, rows)
    records = [
        draft._replace(summary=text, stale=_still_stale(draft)) for draft, text in zip(drafts, summaries, strict=True)
    ]
    changed = edit.write(records, merged.current, rows, stored)
    if merged.log is not None or any(draft.start in logs for draft in drafts):
        _write_logs(edit, raw, drafts, logs, merged.log or merged.current, edges, np.diff(rows))
    added = merged.current.num_rows - sum(draft.rows for draft in drafts)
    return changed, Landed(added, merged.corrected, merged.kept_out)


def _still_stale(draft: Partition) -> str | None:
    return None if draft.stale == Stale.CORRUPT else draft.stale


def _write_logs(
    edit: Edit,
    raw: RawStep,
    drafts: list[Partition],
    logs: dict[int, Partition],
    log: pa.Table,
    edges: np.ndarray,
    readings: np.ndarray,
) -> None:
    sizes = np.diff(row_edges(log, edges))
    repeated = sizes > readings
    records = [Partition(raw.log_name, draft.start, draft.end, draft.end) for draft in drafts]
    edit.write(records, log.filter(np.repeat(repeated, sizes)), offsets_of(sizes * repeated), logs)


def _salvage(edit: Edit, hours: list[Partition], logs: dict[int, Partition]) -> tuple[pa.Table, dict[int, CorruptFile]]:
    """Return the logs that can be read, and the error of each hour for which nothing can."""
    try:
        return _read_logs(edit, hours, logs), {}
    except CorruptFile:
        pass
    tables = []
    lost: dict[int, CorruptFile] = {}
    for hour in hours:
        for known in (logs, {}):
            try:
                tables.append(_read_logs(edit, [hour], known))
                lost.pop(hour.start, None)
                break
            except CorruptFile as error:
                lost[hour.start] = error
    return concat(tables), lost
