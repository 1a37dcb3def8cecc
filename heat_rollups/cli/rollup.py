"""`heat-rollups rollup`: the table rollup, from a file to a file."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from heat_rollups.cli.options import (
    DateOrderOption,
    DecimalOption,
    SheetOption,
    WhereOption,
    build_read_options,
)
from heat_rollups.config.flags import split_pairs
from heat_rollups.errors import UserError

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

_INTERVAL_HELP = (
    "1m, 5m, 10m, 15m, 20m, 30m, 1h, 2h, 3h, 4h, 6h, 8h, 12h, 1d, 2d, 1w, 1mo or 1y; "
    "or in words, like 'five minutes', hour, day and month."
)
_METHOD_HELP = (
    "first, last, average, sum, max, min, count, concat, concat_unique, median, sorted_median or increase. "
    "median is the middle row by date, not by value; sorted_median is the usual median. "
    "increase is what a counter advanced, through its glitches, resets and swaps."
)
_ADVANCED_FORM = "[NAME=]COLUMN:METHOD"
_VALID_FORM = "COLUMN=LOW..HIGH"


def run_rollup(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="CSV, TSV, xlsx, Parquet or JSON Lines; - for standard input.")
    ],
    interval: Annotated[str, typer.Option("--interval", "-i", metavar="LENGTH", help=_INTERVAL_HELP)] = "20m",
    date_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The column of dates, or DATE+TIME for two. Default: found.")
    ] = None,
    value_column: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMES", help="The columns to roll up, with commas between. Default: those of numbers."),
    ] = None,
    value_rollup: Annotated[str, typer.Option(metavar="METHOD", help=_METHOD_HELP)] = "average",
    round_time: Annotated[
        bool, typer.Option(help="Start intervals at round times, rather than at the first date.")
    ] = True,
    column_filter_type: Annotated[
        str, typer.Option(metavar="TYPE", help="whitelist, or blacklist to roll up all but the --value-column ones.")
    ] = "whitelist",
    persist_ts: Annotated[
        bool, typer.Option(help="Keep the dates' own UTC offsets, rather than move them to the local zone.")
    ] = False,
    advanced: Annotated[
        list[str] | None,
        typer.Option(metavar=_ADVANCED_FORM, help="A column with its own method and output name. May be repeated."),
    ] = None,
    by: Annotated[
        list[str] | None, typer.Option(metavar="NAMES", help="Roll up each value of these columns on its own.")
    ] = None,
    timezone: Annotated[
        str | None,
        typer.Option(metavar="ZONE", help="The local zone, like Europe/Copenhagen. Default: this machine's."),
    ] = None,
    week_start: Annotated[str, typer.Option(metavar="DAY", help="The day on which a week starts.")] = "monday",
    stamped: Annotated[
        str, typer.Option(metavar="start|end", help="Whether a row is dated with the start or the end of its period.")
    ] = "start",
    valid: Annotated[
        list[str] | None,
        typer.Option(metavar=_VALID_FORM, help="Treat numbers outside this range as null. May be repeated."),
    ] = None,
    max_rate: Annotated[
        float | None, typer.Option(metavar="N", help="For increase: the most that the counter can advance in an hour.")
    ] = None,
    rollover: Annotated[
        float | None, typer.Option(metavar="N", help="For increase: the value at which the counter wraps to zero.")
    ] = None,
    trust_counters: Annotated[
        bool, typer.Option("--trust-counters", help="For increase: take a column that does not look like a counter.")
    ] = False,
    drop_repeats: Annotated[
        bool, typer.Option("--drop-repeats", help="Leave out rows that repeat an earlier one in every column.")
    ] = False,
    sheet: SheetOption = None,
    where: WhereOption = None,
    date_order: DateOrderOption = None,
    decimal: DecimalOption = None,
    decimals: Annotated[int | None, typer.Option(metavar="N", min=0, help="Round the result to N decimals.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write a .csv, .parquet or .xlsx file.")
    ] = None,
) -> None:
    """Roll up any table into one row per interval. Needs no project."""
    from heat_rollups.connectors.files.table import find_column, find_time_columns, join_time_columns, read_table
    from heat_rollups.connectors.files.write import check_ending, write_table
    from heat_rollups.core.rollup.columns import split_names
    from heat_rollups.core.rollup.numbers import note
    from heat_rollups.core.rollup.table import rollup

    check_ending(output)
    if output is not None and output.exists() and file.exists() and output.samefile(file):
        raise UserError(f"The result would replace {file}, which it is made from. Give -o another name.")
    options = build_read_options(sheet, where, date_order, decimal)
    table = read_table(file, options, text_columns=[str(name) for name in split_names(by, ())], note=note)

    time_columns = find_time_columns(table, date_column)
    dates = join_time_columns(table, time_columns)
    names = table.column_names
    table = table.set_column(names.index(time_columns[0]), time_columns[0], dates).drop_columns(list(time_columns[1:]))

    def find(wanted: list[str] | None) -> list[str]:
        return [find_column(names, str(name)) for name in split_names(wanted, names)]

    result = rollup(
        _to_frame(table),
        interval=interval,
        date_column=time_columns[0],
        value_column=[name for name in find(value_column) if name not in time_columns[1:]],
        value_rollup=value_rollup,
        round_time=round_time,
        column_filter_type=column_filter_type,
        persist_ts=persist_ts,
        advanced=_read_advanced(advanced or [], names),
        by=find(by),
        timezone=timezone,
        week_start=week_start,
        stamped=stamped,
        valid={
            find_column(names, name): _read_range(ends) for name, ends in split_pairs(valid, "--valid", _VALID_FORM)
        },
        max_rate=max_rate,
        rollover=rollover,
        date_order=options.date_order,
        decimal=options.decimal,
        drop_repeats=drop_repeats,
        trust_counters=trust_counters,
    )
    if table.num_rows and result.empty:
        raise UserError(f"No row has a readable date in {time_columns[0]!r}. Name another with --date-column.")
    write_table(_to_table(result, time_columns[0]), output, decimals=decimals)


def _read_advanced(choices: list[str], names: Sequence[str]) -> dict[str, tuple[str, str]]:
    from heat_rollups.connectors.files.table import find_column

    outputs = {}
    for choice in choices:
        named, colon, method = choice.rpartition(":")
        name, _, wanted = ("", "", named) if named in names or "=" not in named else named.partition("=")
        if not colon or not wanted:
            raise UserError(f"--advanced takes {_ADVANCED_FORM}, like peak=power:max, not {choice!r}.")
        column = find_column(names, wanted.strip())
        name = name.strip() or column
        if name in outputs:
            raise UserError(f"--advanced gives two columns the name {name!r}. Put NAME= before one of them.")
        outputs[name] = (column, method)
    return outputs


def _read_range(ends: str) -> tuple[float, float]:
    try:
        low, high = ends.split("..")
        return float(low or "-inf"), float(high or "inf")
    except ValueError:
        raise UserError(f"--valid takes {_VALID_FORM}, like temperature=1..200, not the range {ends!r}.") from None


def _to_frame(table: "pa.Table") -> "pd.DataFrame":
    """Return a table as a frame, in which whole numbers stay whole even where some are missing."""
    import pandas as pd
    import pyarrow as pa

    return table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get, date_as_object=False, ignore_metadata=True)


def _to_table(result: "pd.DataFrame", date_column: str) -> "pa.Table":
    """Return a frame as a table. Dates with differing offsets become text, since a typed column has one zone."""
    import pyarrow as pa

    if result[date_column].dtype == object:
        result[date_column] = [moment.isoformat() for moment in result[date_column]]
    return pa.table({name: pa.array(column, from_pandas=True) for name, column in result.items()})
