"""This module declares the options that several commands share, among them those that say how to read a file."""

from collections.abc import Callable
from dataclasses import fields
from datetime import date
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from heat_rollups.config.flags import FileFlags, flag_named
from heat_rollups.connectors.files.options import ReadOptions


def parse_day(text: str) -> date:
    try:
        return date.fromisoformat(str(text))
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a day; write it as YYYY-MM-DD") from None


FIRST_DAY = typer.Option("--from", parser=parse_day, metavar="DAY", help="The first day, as YYYY-MM-DD.")
LAST_DAY = typer.Option("--to", parser=parse_day, metavar="DAY", help="The last day, inclusive.")

FromOption = Annotated[date | None, FIRST_DAY]
ToOption = Annotated[date | None, LAST_DAY]
KeysOption = Annotated[list[str] | None, typer.Option("--key", metavar="ID", help="Only this meter. May be repeated.")]
MeasurementOption = Annotated[
    str | None, typer.Option("--measurement", metavar="NAME", help="Which measurement, where there are several.")
]
MonthArgument = Annotated[str, typer.Argument(help="The month, as YYYY-MM.")]
OutputOption = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write a .csv, .parquet or .xlsx file.")
]
PortOption = Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="The web UI's port.")]


def _option(name: str) -> Any:
    flag = FileFlags.described()[name]
    return typer.Option(flag_named(name), metavar=flag.form or None, help=flag.help)


SheetOption = Annotated[str | None, _option("sheet")]
WhereOption = Annotated[list[str] | None, _option("where")]
DateOrderOption = Annotated[str | None, _option("date_order")]
DecimalOption = Annotated[str | None, _option("decimal")]


def build_read_options(
    sheet: str | None = None, where: list[str] | None = None, date_order: str | None = None, decimal: str | None = None
) -> ReadOptions:
    return ReadOptions.of(FileFlags(sheet=sheet, where=tuple(where or ()), date_order=date_order, decimal=decimal))


def with_file_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command every one of `FileFlags`, after its first parameter and in place of its `**flags`."""
    first, *others, _ = signature(command).parameters.values()
    added = []
    for each in fields(FileFlags):
        kind, default = {(): (list[str] | None, None), False: (bool, False), None: (str | None, None)}[each.default]  # type: ignore[index]
        annotation = Annotated[kind, _option(each.name)]  # type: ignore[valid-type]
        added.append(Parameter(each.name, Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=annotation))
    command.__signature__ = signature(command).replace(parameters=[first, *added, *others])  # type: ignore[attr-defined]
    return command
