"""The flags that several commands share."""

from datetime import date
from pathlib import Path
from typing import Annotated

import typer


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
