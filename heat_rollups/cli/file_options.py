"""The command line's side of the flags that say how a file is read."""

from collections.abc import Callable
from dataclasses import fields
from inspect import Parameter, signature
from typing import Annotated, Any

import typer

from heat_rollups.config.flags import FileFlags, flag_named
from heat_rollups.connectors.files.formats import ReadOptions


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
    """Gives a command every one of `FileFlags`, after its first parameter and in place of its `**flags`."""
    first, *others, _ = signature(command).parameters.values()
    added = []
    for each in fields(FileFlags):
        kind, default = {(): (list[str] | None, None), False: (bool, False), None: (str | None, None)}[each.default]  # type: ignore[index]
        annotation = Annotated[kind, _option(each.name)]  # type: ignore[valid-type]
        added.append(Parameter(each.name, Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=annotation))
    command.__signature__ = signature(command).replace(parameters=[first, *added, *others])  # type: ignore[attr-defined]
    return command
