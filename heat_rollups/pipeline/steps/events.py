"""Meter events are what the counter rules found, and what they doubt."""

from collections.abc import Iterator, Sequence
from enum import IntEnum

import numpy as np
import orjson
import pyarrow as pa

from heat_rollups.core.arrays.tables import concat, texts, values, with_keys
from heat_rollups.core.counters.records import Doubt, Kind, Ruled
from heat_rollups.core.counters.spans import Verdicts, is_event, spans_of
from heat_rollups.core.time.spans import ALWAYS, Span
from heat_rollups.pipeline.engine.stored import PIECE_ROWS, local_times, presented
from heat_rollups.pipeline.steps.cascade import HourlyStep
from heat_rollups.store.manifest import partitions

DOUBTS = {
    "too_new": "a new level that could still turn out to be a glitch",
    "stake": "a step that the readings cannot decide",
    "recurring": "the register keeps changing its level",
    "rollover": "the register keeps wrapping, and no `rollover` is declared",
    "pace": "the register counts at another pace from a new level",
    "off_track": "the register shows a level that it does not count on from",
    "unusable": "readings come, but without a usable value",
    "missing": "an interval value is missing",
    "overlap": "interval values overlap",
    "excess": "interval values are far higher than the meter's other ones",
    "registers": "the ruled registers do not fit the step",
}
KINDS = {
    "outage": "no readings came, so the energy between two of them is shared out",
    "glitch": "readings off the register's track are ignored",
    "held": "readings off the register's track are not counted",
    "catch_up": "the register stood still and then caught up, so the energy is shared out",
    "rollover": "the register passed its `rollover`",
    "reset": "the register was reset",
    "swap": "taken for a meter swap",
    "suspect": "the step is suspect",
    "other_pace": "the register counts at another pace",
    "unusable": "the values cannot be a register",
    "missing": "no interval value covers this time",
    "overlap": "interval values overlap, and each instant is counted once",
    "excess": "the interval value is far higher than the meter's other ones",
}
LASTING = ("held", "other_pace", "unusable")  # kinds that are a state, and not one step

SHOWN = ("kind", "counter", "before", "after", "counted", "until", "readings", "stake", "doubt", "ruled")
_SCHEMA = pa.schema(
    {"time": pa.int64(), "key": pa.string(), "kind": pa.string(), "counter": pa.string()}
    | dict.fromkeys(("before", "after", "counted"), pa.float64())
    | {"until": pa.int64(), "readings": pa.int64(), "stake": pa.float64(), "doubt": pa.string(), "ruled": pa.string()}
    | {"since": pa.int64(), "close": pa.float64()}
)
NO_EVENTS = _SCHEMA.empty_table()
_HAS_FILE = partitions.c.file.is_not(None)


def events(hourly: HourlyStep, span: Span = ALWAYS, keys: Sequence[str] = ()) -> pa.Table:
    """Return the events that begin in `span`, as users see them."""
    table = presented(hourly, meter_events(hourly, span, keys), SHOWN)
    return table.set_column(table.schema.get_field_index("until"), "until", local_times(hourly, table["until"]))


def meter_events(
    hourly: HourlyStep, span: Span = ALWAYS, keys: Sequence[str] = (), *, overlapping: bool = False
) -> pa.Table:
    """Return the events that begin in `span`, or all that overlap it, in order of time.

    An event bears on the time after `since`, which is the accepted reading before it, up to `until`. Its `time` is its
    first reading, `after` that reading's value, and `close` the accepted register at its end. `doubt` is a key of
    DOUBTS or null, and `ruled` the kind of a ruling on it.
    """
    table = concat([NO_EVENTS, *_of_spans(hourly, span, keys), _of_own_rows(hourly, span, keys)])
    since, until = (values(table, name) for name in (("since", "until") if overlapping else ("time", "time")))
    within = (since < span.end) & (until > span.start if overlapping else until >= span.start)
    return table.filter(within).sort_by([("time", "ascending"), ("key", "ascending"), ("counter", "ascending")])


def _of_spans(hourly: HourlyStep, span: Span, keys: Sequence[str]) -> Iterator[pa.Table]:
    """Yield each counter's events. An event's latest version is stored where it ends, so later spans are read too."""
    store = hourly.project.store
    latest = store.last(hourly.name, span)
    if not latest or hourly.has_own_rows(latest):
        latest = store.last(hourly.name)
    settings = (
        hourly.recipes.settings_of(latest.settings) if latest and not hourly.has_own_rows(latest) else hourly.settings
    )
    stored = hourly.scan.spans.judged(store, Span(span.start, ALWAYS.end))
    stored = with_keys(stored, keys) if keys else stored
    for counter in settings.counters:
        verdicts = Verdicts.of(spans_of(stored, counter))
        shown = is_event(verdicts.spans) & (verdicts.spans["start"] < span.end)
        spans = verdicts.spans[shown]
        columns = {
            "time": spans["at"],
            "key": verdicts.keys.take(verdicts.meter[shown]),
            "kind": _named(Kind, spans["kind"]),
            "counter": pa.repeat(counter, len(spans)),
            "before": np.where(spans["open"] < 0, np.nan, spans["open"]),
            "after": np.where(spans["shown"] < 0, np.nan, spans["shown"]),
            "counted": spans["counted"],
            "until": spans["end"],
            "readings": spans["readings"],
            "stake": spans["stake"].astype(np.float32).astype(str).astype(float),
            "doubt": _named(Doubt, spans["doubt"]),
            "ruled": _named(Ruled, spans["ruled"]),
            "since": spans["start"],
            "close": np.where(spans["close"] < 0, np.nan, spans["close"]),
        }
        yield pa.table(columns, _SCHEMA)


def _named(kinds: type[IntEnum], numbers: np.ndarray) -> pa.Array:
    """Return the name of each number's kind, or null for 0."""
    return pa.array([kind.name.lower() if kind else None for kind in kinds if kind >= 0], pa.string()).take(
        np.ascontiguousarray(numbers)
    )


def _of_own_rows(hourly: HourlyStep, span: Span, keys: Sequence[str]) -> pa.Table:
    """Return the events that formats 1 and 2 kept as JSON in the hourly rows, without an end or a doubt."""
    store, found = hourly.project.store, []
    columns = {counter: f"{counter}_events" for counter in hourly.tier.counters}
    for stored in store.spans(hourly.name, span, _HAS_FILE):
        for piece in store.scan(hourly.name, stored, ["key", *columns.values()], rows=PIECE_ROWS):
            for counter, column in columns.items():
                eventful = piece.filter(texts(piece, column).is_valid())
                for key, text in zip(eventful["key"].to_pylist(), texts(eventful, column).to_pylist(), strict=True):
                    found += [event | {"key": key, "counter": counter} for event in orjson.loads(text)]
    doubts = {"suspect": "stake", "held": "off_track"}
    for event in found:
        event |= {"since": event["time"] - 1, "until": event["time"], "doubt": doubts.get(event["kind"])}
    table = pa.Table.from_pylist(found, _SCHEMA)
    return with_keys(table, keys) if keys else table
