"""The flags that every command which reads a file shares."""

from typing import Annotated, Any, get_args

import typer

from heat_rollups.connectors.files.options import DateOrder, DecimalMark, ReadOptions
from heat_rollups.errors import UserError

SheetOption = Annotated[
    str | None, typer.Option("--sheet", metavar="NAME", help="The sheet to read, where several hold data.")
]
WhereOption = Annotated[
    list[str] | None,
    typer.Option("--where", metavar="COLUMN=VALUE", help="Read only the rows with this value. May be repeated."),
]
DateOrderOption = Annotated[
    str | None,
    typer.Option(
        "--date-order",
        metavar="ORDER",
        help="day-first, month-first or year-first: how to read 01/02/26, where the file does not show it.",
    ),
]
DecimalOption = Annotated[
    str | None,
    typer.Option(
        "--decimal", metavar="MARK", help="'.' or ',': the decimal mark in 1,234, where the file does not show it."
    ),
]


def build_read_options(
    sheet: str | None = None, where: list[str] | None = None, date_order: str | None = None, decimal: str | None = None
) -> ReadOptions:
    return ReadOptions(
        sheet=sheet,
        where=split_pairs(where, "--where", "COLUMN=VALUE"),
        date_order=_choose(date_order, "--date-order", get_args(DateOrder)),
        decimal=_choose(decimal, "--decimal", get_args(DecimalMark)),
    )


def split_pairs(values: list[str] | None, flag: str, form: str) -> tuple[tuple[str, str], ...]:
    """The two sides of each NAME=VALUE given to `flag`."""
    pairs = []
    for value in values or ():
        left, equals, right = value.partition("=")
        if not equals or not left.strip():
            raise UserError(f"{flag} takes {form}, not {value!r}.")
        pairs.append((left.strip(), right.strip()))
    return tuple(pairs)


def _choose(value: str | None, flag: str, choices: tuple[str, ...]) -> Any:
    if value is not None and value.lower() not in choices:
        raise UserError(f"{flag} takes {' or '.join(map(repr, choices))}, not {value!r}.")
    return value and value.lower()
