"""This module holds `rollup()`, which turns any table into one row for each interval."""

from collections.abc import Hashable, Mapping
from datetime import UTC, tzinfo
from typing import Any

import numpy as np
import pandas as pd

from heat_rollups.config.flags import find_zone
from heat_rollups.core.rollup.choices import WEEKDAYS, choose, choose_interval, choose_method
from heat_rollups.core.rollup.columns import (
    Names,
    OutputColumn,
    find_column,
    find_columns,
    find_date_column,
    plan_outputs,
)
from heat_rollups.core.rollup.dates import Dates, read_dates
from heat_rollups.core.rollup.grouping import DatedRows, Grid, Groups, group_rows
from heat_rollups.core.rollup.keys import describe_mixed_series, find_copies, number_keys
from heat_rollups.core.rollup.methods import OF_VALUES, first, reduce_numbers
from heat_rollups.core.rollup.numbers import keep_valid, note, read_numbers
from heat_rollups.core.rollup.pieces import stable_order
from heat_rollups.core.words import counted
from heat_rollups.errors import UserError

_COUNTING_EACH_ROW = {"average", "sum", "count", "concat", "median", "sorted_median"}


def rollup(
    frame: pd.DataFrame,
    interval: str = "twenty minutes",
    date_column: Hashable | None = None,
    value_column: Names = None,
    value_rollup: str = "average",
    round_time: bool = True,
    column_filter_type: str = "whitelist",
    persist_ts: bool = False,
    *,
    advanced: Mapping[str, tuple[Hashable, str]] | None = None,
    by: Names = None,
    timezone: str | tzinfo | None = None,
    week_start: str = "monday",
    stamped: str = "start",
    valid: Mapping[Hashable, tuple[float, float]] | None = None,
    max_rate: float | None = None,
    rollover: float | None = None,
    date_order: str | None = None,
    decimal: str | None = None,
    drop_repeats: bool = False,
    trust_counters: bool = False,
) -> pd.DataFrame:
    """Return a new frame with a row for each interval (and key) that has rows, dated with the interval's start.

    Columns that are not rolled up keep the interval's first value. Rows without a readable date are skipped and
    counted in a logged warning. A mistake raises `UserError`, which names an argument by its flag (`--by` for `by`).

    interval: "one minute" to "year", or 1m 5m 10m 15m 20m 30m 1h 2h 3h 4h 6h 8h 12h 1d 2d 1w 1mo 1y.
    date_column: by default the datetime index or column.
    value_column: a list, or names separated by commas. By default every column of numbers.
    value_rollup: first, last, average, sum, max, min, count, concat, concat_unique, median (the middle row by date,
        not by value), sorted_median, or increase (what a counter advanced).
    round_time: start intervals at round times, rather than at the first date.
    column_filter_type: "blacklist" rolls up every column but those in `value_column`.
    persist_ts: keep the dates' own UTC offsets rather than move them to the local zone.
    advanced: {output name: (column, method)}.
    by: columns whose values are rolled up apart from each other.
    timezone: the local zone; by default the column's own, else the machine's. Dates without a zone stay without one.
    stamped: "end" if each row is dated with the end of the period that it describes.
    valid: {column: (lowest, highest)}. Numbers outside that range are null.
    max_rate, rollover: for `increase`, the most that the counter can advance in an hour, and where it wraps to zero.
    date_order, decimal: how to read text like 01/02/26 and 1,234, where the column does not show it.
    drop_repeats: leave out rows that repeat an earlier one in every column.
    trust_counters: let `increase` take a column that falls too often to look like one counter.
    """
    grid = Grid(
        choose_interval(interval),
        round_time,
        WEEKDAYS.index(choose("--week-start", week_start, WEEKDAYS)),
        choose("--stamped", stamped, ("start", "end")) == "end",
    )
    blacklist = choose("--column-filter-type", column_filter_type, ("whitelist", "blacklist")) == "blacklist"
    frame = _with_index_as_columns(frame)
    date_column = find_date_column(frame, date_column)
    key_columns = find_columns(frame, by, "--by")
    fixed = [date_column, *key_columns]
    listed = find_columns(frame, value_column, "--value-column")
    outputs = plan_outputs(frame, fixed, listed, blacklist, choose_method(value_rollup), advanced or {})
    as_given = frame.copy(deep=False)
    for name, (low, high) in (valid or {}).items():
        frame[name] = keep_valid(frame[find_column(frame, name, "--valid")], low, high, decimal)

    keys = number_keys(frame, key_columns)
    zone = find_zone(timezone) if isinstance(timezone, str) else timezone
    dates = read_dates(frame[date_column], zone, persist_ts, grid.stamped_end, date_order, keys)
    methods = {output.method for output in outputs}
    groups = group_rows(dates, grid, keys, whole_series="increase" in methods)
    _account_for_skipped(frame[date_column], dates, groups.rows)
    _check_series_are_apart(frame, groups.rows, outputs, fixed)
    if drop_repeats or methods & _COUNTING_EACH_ROW:
        groups = _account_for_copies(as_given, date_column, groups, drop_repeats)

    needing_numbers = [source for _, source, method in outputs if method and method not in OF_VALUES]
    numbers = {name: groups.rows.pick(read_numbers(frame[name], decimal)) for name in dict.fromkeys(needing_numbers)}
    columns: dict[Hashable, Any] = {}
    for name, source, method in outputs:
        if method is None and source == date_column:
            columns[name] = dates.label(groups.opens, groups.first_rows)
        elif method is None:
            columns[name] = _first_values(frame[source], groups)
        elif method == "increase":
            from heat_rollups.core.rollup.increase import (
                Limits,
                increase,
            )  # It loads numba, which no other method needs.

            limits = Limits(max_rate, rollover, trust_counters)
            columns[name] = increase(source, numbers[source], groups, dates.tick, limits)
        elif method in OF_VALUES:
            columns[name] = OF_VALUES[method](groups.rows.of(frame[source]), groups.starts)
        else:
            columns[name] = reduce_numbers(method, numbers[source], groups.starts)
    result = pd.DataFrame(columns, copy=False)
    by_date = stable_order(groups.opens)
    return result if by_date is None else result.take(by_date).reset_index(drop=True)


def _with_index_as_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a shallow copy of the frame. Its index becomes columns if it has a name or holds dates."""
    if not frame.columns.is_unique:
        raise UserError(f"Two columns are called {frame.columns[frame.columns.duplicated()][0]!r}. Rename one.")
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if levels:
        return frame.reset_index(levels)
    if isinstance(frame.index, pd.DatetimeIndex) and frame.index.name is None and "time" not in frame.columns:
        return frame.reset_index(names="time")
    return frame.copy(deep=False)


def _account_for_skipped(column: pd.Series, dates: Dates, rows: DatedRows) -> None:
    skipped = len(column) - len(rows)
    if not skipped:
        return
    example = column.iloc[np.argmin(dates.readable(dates.ticks))]
    shown = "an empty cell" if example is None or pd.isna(example) is True else repr(str(example)[:60])
    or_skipped = f" or a time that clocks in {dates.zone} skip" if dates.zoneless and dates.zone is not UTC else ""
    note(f"Skipped {counted(skipped, 'row')} with no readable date in {column.name!r}{or_skipped}, such as {shown}.")


def _account_for_copies(frame: pd.DataFrame, date_column: Hashable, groups: Groups, drop: bool) -> Groups:
    """Warn of repeated rows, and drop them only if asked to, since two sales may well be alike."""
    copies = find_copies(frame, groups.rows)
    if not len(copies):
        return groups
    found = f"{counted(len(copies), 'repeated row')}, the first dated {frame[date_column].iloc[copies[0]]}"
    note(f"Dropped {found}." if drop else f"Counted {found}. To count equal rows once, pass --drop-repeats.")
    return groups.without(copies) if drop else groups


def _check_series_are_apart(
    frame: pd.DataFrame, rows: DatedRows, outputs: list[OutputColumn], fixed: list[Hashable]
) -> None:
    """Warn of rows from several series, whose sum may be wanted. For `increase`, which needs one, refuse them."""
    others = [source for _, source, method in outputs if source not in fixed and not method]
    mixed = describe_mixed_series(frame, rows, others)
    if mixed and any(output.method == "increase" for output in outputs):
        raise UserError(f"increase needs one counter at a time. {mixed}")
    if mixed:
        note(mixed)


def _first_values(column: pd.Series, groups: Groups) -> pd.Series:
    """Return each group's first value. Unlike `first`, sort the column only if some group's first row is null."""
    values = column.iloc[groups.first_rows].reset_index(drop=True)
    return first(groups.rows.of(column), groups.starts) if values.hasnans else values
