"""This module works out which columns a rollup reads, and which it writes."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from heat_rollups.core.rollup.choices import choose_method
from heat_rollups.core.rollup.methods import OF_VALUES
from heat_rollups.core.rollup.numbers import as_floats, note
from heat_rollups.core.words import list_names
from heat_rollups.errors import UserError

Names = str | Sequence[Hashable] | None

_SAMPLE_ROWS = 1000
_NUMBER_WITH_UNIT = r"[$€£] ?-?[\d.,]+|-?[\d.,]+(?: [^\d\s]{1,5}3?|[%°€].?|(?i:[km]?wh?|m[3³]))"


class OutputColumn(NamedTuple):
    name: Hashable
    source: Hashable
    method: str | None
    """The method is None for a column that is not rolled up."""


def split_names(names: Names, known: Iterable[Hashable]) -> list[Hashable]:
    """Return a list of names, splitting any text at its commas. A known name is never split."""
    known = set(known)
    split: list[Hashable] = []
    for name in [] if names is None else [names] if isinstance(names, str | int) else names:
        if isinstance(name, str) and name not in known:
            split += [part.strip() for part in name.split(",") if part.strip()]
        else:
            split.append(name)
    return list(dict.fromkeys(split))


def find_column(frame: pd.DataFrame, name: Hashable, flag: str) -> Hashable:
    if name not in frame.columns:
        raise UserError(f"{flag}: there is no column {name!r}. The columns are {list_names(frame.columns)}.")
    return name


def find_columns(frame: pd.DataFrame, names: Names, flag: str) -> list[Hashable]:
    return [find_column(frame, name, flag) for name in split_names(names, frame.columns)]


def find_date_column(frame: pd.DataFrame, wanted: Hashable | None) -> Hashable:
    if wanted is not None:
        return find_column(frame, wanted, "--date-column")
    typed = [name for name, dtype in frame.dtypes.items() if dtype.kind == "M"]
    named = [name for name in frame.columns if re.fullmatch("time|timestamp|ts|date|datetime", str(name), re.I)]
    if len(candidates := typed or named) != 1:
        raise UserError(f"Name the column of dates with --date-column. The columns are {list_names(frame.columns)}.")
    return candidates[0]


def plan_outputs(
    frame: pd.DataFrame,
    fixed: Sequence[Hashable],
    listed: Sequence[Hashable],
    blacklist: bool,
    method: str,
    advanced: Mapping[str, tuple[Hashable, str]],
) -> list[OutputColumn]:
    """Return the result's columns in the table's order. The `fixed` ones, date and keys, are never rolled up."""
    special = [_read_advanced(frame, name, choice) for name, choice in advanced.items()]
    sources = {output.source for output in special}
    free = [name for name in frame.columns if name not in (*fixed, *sources) and str(name).casefold() != "row"]
    if blacklist:
        listed = [name for name in free if name not in listed]
    elif not listed and not special:
        listed = [name for name in free if _holds_amounts(frame[name])]
        if not listed and method in OF_VALUES:
            listed = free
        if not listed and len(frame):
            raise UserError(f"No column holds numbers. Choose from {list_names(frame.columns)} with --value-column.")

    outputs = []
    for name in frame.columns:
        if name in fixed and name in listed:
            raise UserError(f"{name!r} holds the dates or a key, so it cannot also be a --value-column.")
        if name in listed or name in fixed or name not in sources:
            outputs.append(OutputColumn(name, name, method if name in listed else None))
        outputs += [output for output in special if output.source == name]
    for name, times in Counter(output.name for output in outputs).items():
        if times > 1:
            raise UserError(f"The result would have two columns called {name!r}. Choose another name in --advanced.")
    return outputs


def _read_advanced(frame: pd.DataFrame, name: str, choice: tuple[Hashable, str]) -> OutputColumn:
    if isinstance(choice, str) or len(choice) != 2:
        raise UserError(f"advanced takes {{output name: (column, method)}}, not {choice!r} for {name!r}.")
    return OutputColumn(
        name, find_column(frame, choice[0], "--advanced"), choose_method(choice[1], "The method in --advanced")
    )


def _holds_amounts(column: pd.Series) -> bool:
    """Return whether a column is rolled up by default: it holds numbers, and they are not identifiers."""
    if re.search(r"(\b|_)(?i:id)$|[a-z]I[dD]$", str(column.name)):
        return False
    if column.dtype.kind in "iuf":
        return True
    sample = column.iloc[:: len(column) // _SAMPLE_ROWS + 1].dropna()
    text = sample.astype("str")
    if pd.api.types.is_string_dtype(sample) and text.str.isdigit().all():
        return False
    if 2 * text.str.fullmatch(_NUMBER_WITH_UNIT).sum() > len(sample):
        note(f"{column.name!r} is not rolled up: values like {text.iloc[0][:60]!r} are text. Remove their unit.")
    return bool(2 * np.isfinite(as_floats(sample, ".")).sum() > len(sample))
