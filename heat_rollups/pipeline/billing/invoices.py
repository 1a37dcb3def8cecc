"""What was invoiced for the closed months, and telling a person when the current figures move away from it."""

import logging

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_hexdigest

from heat_rollups.core.arrays.tables import align, concat, values
from heat_rollups.core.time.spans import Span, subtract_spans
from heat_rollups.core.words import and_more
from heat_rollups.pipeline.engine.alerts import alert, resolve
from heat_rollups.pipeline.engine.step import Batch, Step
from heat_rollups.store.files import CorruptFile
from heat_rollups.store.view import View

_METERS_NAMED = 5

_log = logging.getLogger(__name__)


def invoiced_name(daily: Step) -> str:
    """Under this name the store keeps a closed month's days as they were."""
    return f"{daily.name}.invoiced"


def month_name(daily: Step, month: Span) -> str:
    return daily.project.show(month.start)[:7]


def closed_note(daily: Step, month: Span) -> str:
    """The note that holds when the month was closed."""
    return f"closed/{daily.name}/{month_name(daily, month)}"


def closed_months(view: View, daily: Step, span: Span) -> list[Span]:
    edges = daily.project.calendar.edges("month", span).tolist()
    return [month for month in map(Span, edges, edges[1:]) if view.note(closed_note(daily, month)) is not None]


def difference(current: np.ndarray, invoiced: np.ndarray) -> np.ndarray:
    """A missing sum counts as nothing, and the noise of adding the same energy up another way is no difference."""
    current, invoiced = np.nan_to_num(current), np.nan_to_num(invoiced)
    return np.where(np.isclose(current, invoiced, rtol=1e-11, atol=1e-9), 0.0, current - invoiced)


def alert_moved_months(daily: Step, batch: Batch, rows: pa.Table, units: dict[str, str]) -> None:
    """`rows` are the batch's new days, and `units` those of the counters.

    It runs before the batch is committed, so that a crash can repeat an alert but never lose one.
    """
    project, store = daily.project, daily.project.store
    columns = ["time", "key", *(f"{counter}_sum" for counter in units)]
    for month in closed_months(batch.edit, daily, batch.span):
        others = [day for span in subtract_spans([month], [batch.span]) for day in store.partitions(daily.name, span)]
        time = values(rows, "time")
        try:
            invoiced = store.read(store.partitions(invoiced_name(daily), month), columns)
            current = concat([store.read(others, columns), rows.filter((time >= month.start) & (time < month.end))])
        except CorruptFile as error:
            _log.warning("%s cannot be compared with its invoice yet: %s", month_name(daily, month), error)
            continue
        text = _describe_differences(current, invoiced, units)
        incident, name = f"moved/{daily.name}/{month_name(daily, month)}", month_name(daily, month)
        digest = xxh3_64_hexdigest(text.encode()) if text else None
        if digest != store.note(incident):
            title = f"{name} has moved since it was closed" if text else f"{name} is back at what was invoiced"
            _log.warning("%s. %s", title, text.strip())
            alert(project, incident, title, f"{text}See `heat-rollups export monthly --from {name}-01 --to {name}-01`.")
            resolve(project, incident)
            store.set_note(incident, digest)


def _describe_differences(current: pa.Table, invoiced: pa.Table, units: dict[str, str]) -> str:
    """Empty if no meter's month differs."""
    meters, places = align(*(days.set_column(0, "time", pa.repeat(0, days.num_rows)) for days in (current, invoiced)))
    keys, text = meters["key"].to_pylist(), ""
    for counter, unit in units.items():
        now, then = (
            np.bincount(place, np.nan_to_num(values(days, f"{counter}_sum")), len(keys))
            for days, place in zip((current, invoiced), places, strict=True)
        )
        moved = difference(now, then)
        largest = np.argsort(-np.abs(moved), kind="stable")[: np.count_nonzero(moved)]
        if len(largest) and f"{counter}_sum" in invoiced.column_names:
            named = ", ".join(f"{keys[meter]} {moved[meter]:+,.8g}" for meter in largest[:_METERS_NAMED])
            more = and_more(largest, _METERS_NAMED)
            text += f"{counter}: {f'{moved.sum():+,.8g} {unit}'.strip()} to carry forward ({named}{more}).\n"
    return text
