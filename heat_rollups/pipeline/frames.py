"""This module gives figures as pandas frames, for notebooks."""

from collections.abc import Iterable
from datetime import date, datetime
from pathlib import Path

import pandas as pd

from heat_rollups.errors import UserError
from heat_rollups.pipeline.export import day_span, export
from heat_rollups.pipeline.graph import Pipeline


def read(
    tier: str,
    start: date | str | None = None,
    end: date | str | None = None,
    keys: Iterable[str | int] | str | int | None = None,
    *,
    project: Path | str = ".",
    measurement: str | None = None,
    unit: str | None = None,
    by: str | None = None,
    with_columns: Iterable[str] | str = (),
    periods: Path | str | None = None,
    compare: bool = False,
    like: str | None = None,
) -> pd.DataFrame:
    """Return the rows that `heat-rollups export` writes, unrounded, with `time` in the project's zone.

    `tier` is anything that the command exports, such as "daily", "monthly" or "invoices". `with_columns` is its
    `--with`, and `by`, `periods`, `compare` and `like` are its flags of those names.
    `start` and `end` are local days, and both are included. `keys` picks meters, and `project` is the folder.
    """
    opened = Pipeline.open(project)
    chosen = [str(key) for key in ([keys] if isinstance(keys, str | int) else () if keys is None else keys)]
    # No meter has an empty name, so an empty list picks none.
    chosen = chosen or ([] if keys is None else [""])
    span = day_span(opened, _day(start), _day(end))
    columns = [with_columns] if isinstance(with_columns, str) else list(with_columns)
    lines = Path(periods) if periods else None
    table = export(
        opened,
        tier,
        span,
        chosen,
        measurement,
        unit=unit,
        by=by,
        device_columns=columns,
        periods=lines,
        compare=compare,
        like=like,
    )
    return table.to_pandas()


def _day(given: date | str | None) -> date | None:
    try:
        moment = datetime.fromisoformat(str(given)) if given is not None else None
    except ValueError:
        raise UserError(f"{given!r} is not a day; write it as YYYY-MM-DD") from None
    if moment and moment.time() != datetime.min.time():
        raise UserError(f"{given} has a time of day; read whole days, then filter the frame on `time`")
    return moment.date() if moment else None
