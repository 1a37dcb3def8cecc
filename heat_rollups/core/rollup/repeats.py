"""Noticing that a table holds several series, such as rows in m³ and rows in kWh, that no key keeps apart."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from heat_rollups.core.rollup.grouping import Rows

_SAMPLE_REPEATS = 5000


def describe_mixed_series(frame: pd.DataFrame, rows: Rows, others: Sequence[Hashable]) -> str | None:
    """Names the one of the `others` columns that most often differs between rows with the same date and keys."""
    candidates = [name for name in others if frame[name].dtype.kind in "OUiu" and str(name).casefold() != "row"]
    if not candidates:
        return None
    repeats = rows.ticks[1:] == rows.ticks[:-1]
    if rows.keys is not None:
        repeats &= rows.keys[1:] == rows.keys[:-1]
    positions = np.flatnonzero(repeats)
    # A few repeats with other whole numbers are corrections or the autumn hour; a numeric key repeats most dates.
    usual = 4 * len(positions) > len(repeats)
    positions = positions[:: len(positions) // _SAMPLE_REPEATS + 1]

    most, message = 0, None
    for name in candidates if len(positions) else ():
        if frame[name].dtype.kind in "iu" and not usual:
            continue
        one, other = (_text_at(frame[name], rows.places(positions + step)) for step in (0, 1))
        differing = np.flatnonzero((one != other) & _is_label(one) & _is_label(other))
        if len(differing) > most:
            most, example = len(differing), f"{one[differing[0]][:60]!r} and {other[differing[0]][:60]!r}"
            message = f"Rows with the same time differ in {name!r} ({example}). To keep them apart, pass --by {name!r}."
    return message


def _is_label(text: pd.Series) -> pd.Series:
    """A second time, such as the end of each row's period, is no key."""
    return text.notna() & ~text.str.contains(r"\b\d\d?:\d\d(?::\d\d)?(?:$|[^:\w]|Z)|T\d\d:\d\d")


def _text_at(column: pd.Series, places: np.ndarray) -> pd.Series:
    return column.iloc[places].astype("str").reset_index(drop=True)
