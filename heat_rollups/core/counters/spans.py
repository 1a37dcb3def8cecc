"""This module stores a counter's spans, and reads back the latest version of each."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.aggregates import group_starts
from heat_rollups.core.arrays.tables import key_codes, keyed_table, values
from heat_rollups.core.counters.records import NEVER, SPAN, CounterSpan, Form, Kind

Change = tuple[int, int, CounterSpan]  # the earliest instant at which a span changes a row, its meter, and the span

_NARROW = dict.fromkeys(("kind", "form", "doubt", "ruled"), np.int8) | {"slack": np.float32}


class Verdicts(NamedTuple):
    """Verdicts are the spans other than plain steps, by meter and start. No two that fill hours overlap."""

    keys: pa.Array
    meter: np.ndarray
    spans: np.ndarray  # of SPAN

    @classmethod
    def of(cls, stored: pa.Table) -> Self:
        """Read the verdicts from the spans that `follow` gave, batch after batch."""
        kind = values(stored, "kind")
        stored = stored.filter((kind > Kind.PLAIN) & (kind != Kind.STANDSTILL))  # earlier rules stored those
        meter, keys = key_codes(stored)
        spans = np.zeros(stored.num_rows, SPAN)
        for name in CounterSpan._fields if stored.num_rows else ():
            spans[name] = values(stored, name)
        order = np.lexsort((spans["kind"], spans["start"], meter))
        latest = order[group_starts(meter[order], spans["start"][order], spans["kind"][order])[1:] - 1]
        latest = latest[spans["form"][latest] != Form.WITHDRAWN]
        latest = latest[
            np.lexsort((-spans["kind"][latest], -spans["end"][latest], spans["start"][latest], meter[latest]))
        ]
        kept = latest[~_is_overruled(meter[latest], spans[latest])]
        return cls(keys, meter[kept], spans[kept])

    def numbered_by(self, keys: pa.Array) -> np.ndarray:
        """Return each span's meter as a place in other sorted keys, which hold them all."""
        return pc.index_in(self.keys, keys).fill_null(-1).to_numpy()[self.meter]


@np.errstate(over="ignore")  # an error code can be the largest number that there is
def as_table(time: np.ndarray, meter: np.ndarray, keys: pa.Array, spans: np.ndarray) -> pa.Table:
    """Return spans as they are stored. `time` is the earliest instant that each changes."""
    return keyed_table(
        time.copy(),
        meter,
        keys,
        {name: spans[name].astype(_NARROW.get(name, SPAN[name])) for name in CounterSpan._fields},
    )


def changes_table(changes: Sequence[Change], keys: pa.Array) -> pa.Table:
    time, meter = (np.array([change[place] for change in changes], np.int64) for place in (0, 1))
    return as_table(time, meter, keys, np.array([span for *_, span in changes], SPAN))


def no_spans() -> pa.Table:
    return changes_table([], pa.array([], pa.string()))


def spans_of(spans: pa.Table, name: str) -> pa.Table:
    """Return the spans of one counter or gauge."""
    if not spans.num_rows:
        return spans
    own = pc.is_in(spans["of"], pa.array([name]))
    return spans if pc.all(own).as_py() else spans.filter(own)


def revisions(earlier: Sequence[CounterSpan], now: Sequence[CounterSpan]) -> Iterator[tuple[int, CounterSpan]]:
    """Yield each span that is new, changed or withdrawn, with the earliest instant at which it changes a row."""
    before = {(span.start, span.kind): span for span in earlier}
    for span in now:
        old = before.pop((span.start, span.kind), None)
        if old == span:
            continue
        yield (_changed_from(old, span) if old else span.start), span
    for old in before.values():
        yield old.start, old._replace(form=Form.WITHDRAWN)


def is_event(spans: np.ndarray) -> np.ndarray:
    return (spans["kind"] >= Kind.OUTAGE) & ~np.isin(spans["kind"], [Kind.ESTIMATE, Kind.SCHEDULED])


def _changed_from(old: CounterSpan, new: CounterSpan) -> int:
    """Return from when a revision changes rows: never for a new stake, and from its old end if it only grew."""
    but_for_the_figures = new._replace(stake=old.stake, slack=old.slack, readings=old.readings)
    if but_for_the_figures == old:
        return NEVER
    only_grew = new.form in (Form.MARK, Form.BLANK) and but_for_the_figures._replace(end=old.end) == old
    return min(old.end, new.end) if only_grew else new.start


def _is_overruled(meter: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Mark the screen's spans that overlap one of the judge's, as an outage does within a dropout."""
    instants, ranks = np.unique([spans["start"], spans["end"]], return_inverse=True)
    start, end = ranks.reshape(2, -1) + meter.astype(np.int64) * len(instants)
    is_screened, fills = np.isin(spans["kind"], [Kind.OUTAGE, Kind.SCHEDULED]), spans["form"] != Form.MARK
    reached_before = np.append(0, np.maximum.accumulate(np.where(fills, end, 0)))[:-1]
    next_verdict = np.minimum.accumulate(np.where(fills & ~is_screened, start, NEVER)[::-1])[::-1]
    return is_screened & ((start < reached_before) | (next_verdict < end))
