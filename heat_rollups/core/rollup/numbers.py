"""Telling the numbers in a column from everything else, and saying what was left out."""

import logging
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from heat_rollups.core.arrays.aggregates import Floats
from heat_rollups.core.parsing import parse_numbers
from heat_rollups.core.words import counted
from heat_rollups.errors import UserError

note = logging.getLogger("heat_rollups.rollup").warning

Numbers = NDArray[Any]  # Whole numbers, or float64 with NaN for null.


def read_numbers(column: pd.Series, decimal: str | None) -> Numbers:
    """Return a column's numbers, and warn of other values. A float column is not searched, and may hold infinity."""
    if column.dtype == np.float64 or (column.dtype.kind in "iu" and not column.hasnans):
        return column.to_numpy()
    numbers = as_floats(column, decimal)
    others = np.flatnonzero(np.isnan(numbers) & column.notna().to_numpy())
    if len(others):
        example = str(column.iloc[others[0]])[:60]
        note(f"Left out {counted(len(others), 'non-number')} in {column.name!r}, such as {example!r}.")
    return numbers


def keep_valid(column: pd.Series, low: float, high: float, decimal: str | None) -> pd.Series:
    """Return the column with a null for each number below `low` or above `high`."""
    if not low <= high:
        raise UserError(f"--valid for {column.name!r} takes the lowest value first, not {low:g} and then {high:g}.")
    numbers = as_floats(column, decimal)
    return column.mask((numbers < low) | (numbers > high))


def as_floats(column: pd.Series, decimal: str | None) -> Floats:
    """Return a column as floats, reading text that spells a number. True, false, dates and infinity become NaN."""
    if column.dtype.kind in "iuf":
        return parse_numbers(pa.array(column.astype(np.float64).to_numpy()))
    if isinstance(column.dtype, pd.CategoricalDtype):
        return np.append(as_floats(pd.Series(column.cat.categories), decimal), np.nan)[column.cat.codes]
    if column.dtype != object:
        return parse_numbers(pa.array(column, from_pandas=True), decimal, name=str(column.name))
    kinds = column.map(type)
    number_kinds = [kind for kind in kinds.unique() if issubclass(kind, Real | Decimal) and kind is not bool]
    is_number = kinds.isin(number_kinds).to_numpy()
    numbers = np.empty(len(column))
    numbers[is_number] = as_floats(column[is_number].astype(np.float64), decimal)
    numbers[~is_number] = as_floats(column[~is_number].astype("str"), decimal)
    return numbers
