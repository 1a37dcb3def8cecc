"""Numbers with decimal commas, thousands marks and the minus signs of accounting."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.config.flags import NeedsFlag
from heat_rollups.core.parsing.text import Column, is_text, matches, split_distinct, unwrap

# 1.234 and 1,234 are the only shape that either mark reads, and to different values.
AMBIGUOUS = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
_SPACES = r" '’\x{a0}\x{202f}\x{2009}"
_OTHER = {".": ",", ",": "."}


class AmbiguousNumber(NeedsFlag):
    """This error is for a value such as 1,234. A caller that takes no flags puts its own advice after `problem`."""

    def __init__(self, value: str, column: str) -> None:
        where = f" in column {column!r}" if column else ""
        self.problem = f"{value}{where} may have a decimal mark or a thousands mark."
        mark = "," if "," in value else "."
        super().__init__(
            f"{self.problem} Pass --decimal '{mark}' to read it as {float(value.replace(',', '.')):g}, "
            f"or --decimal '{_OTHER[mark]}' to read it as {value.replace(mark, '')}.",
            "decimal",
            ".,",
        )


class DecimalClues(NamedTuple):
    """The clues are what a file says of its decimal mark, for a column whose own values do not show it."""

    usual: str = "."
    """This mark is customary for the kind of file."""
    seen: str | None = None
    """This is the mark that the file's first rows show, if they agree."""

    @property
    def expected(self) -> str:
        return self.seen or self.usual


def parse_numbers(
    column: Column, decimal: str | None = None, clues: DecimalClues | None = None, name: str = ""
) -> np.ndarray:
    """Return the column as float64, possibly read-only, with NaN for null, infinity and whatever is not a number.

    `decimal` says how to read values like 1,234. Without it the column's other values decide, then `clues`;
    if nothing does, `AmbiguousNumber` is raised, citing the column's `name`.
    """
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if pa.types.is_decimal(kind):  # by way of text, which gives the nearest float
        return parse_numbers(column.cast(pa.string()), ".")
    if is_text(kind):
        return _parse_text(column.cast(pa.string()), decimal, clues or DecimalClues(), name)
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        return np.full(len(column), np.nan)
    return without_infinity(np.asarray(column.cast(pa.float64(), safe=False)))


def find_decimal(columns: Iterable[Column]) -> str | None:
    """Return the one decimal mark that the columns of numbers among `columns` show, if they agree."""
    marks: set[str] = set()
    for column in columns:
        if is_text(column.type):
            text = _tidy(split_distinct(column)[0])
            fits = _fits(text)
            if 2 * (fits["."] | fits[","]).sum() >= matches(text, r".*\d.*").sum():
                marks |= _shown_marks(fits)
    return marks.pop() if len(marks) == 1 else None


def settle_decimal(pieces: Iterable[Column], clues: DecimalClues, name: str) -> str:
    """Return the mark by which a text column's values like 1,234 are read, judged by all its values."""
    shown: set[str] = set()
    doubtful: dict[str, str] = {}  # by its mark, the first such value
    for piece in pieces:
        text = _tidy(split_distinct(piece)[0])
        shown |= _shown_marks(_fits(text))
        ambiguous = text.filter(matches(text, AMBIGUOUS))
        for mark in _OTHER:
            for value in ambiguous.filter(pc.match_substring(ambiguous, mark))[:1].to_pylist():
                doubtful.setdefault(mark, value)
    if not doubtful:
        return clues.expected
    if len(shown) == 1:
        return shown.pop()
    if not shown and len(doubtful) == 1:
        if clues.usual in doubtful and clues.seen in (None, clues.usual):
            return clues.usual
        if clues.usual not in doubtful and clues.seen:
            return clues.seen
    raise AmbiguousNumber(next(iter(doubtful.values())), name)


def parse_plain(text: Column, mark: str) -> np.ndarray:
    """Parse the values that are only digits, a minus and this mark, as most are. The others become NaN."""
    plain = matches(text, _plain(mark))
    numbers = np.full(len(text), np.nan)
    numbers[plain] = _cast(text if plain.all() else text.filter(plain), mark)
    return numbers


def doubts_mark(text: Column, mark: str) -> bool:
    """Return whether a value that is not plain under `mark` can be read with the other decimal mark."""
    marked = text.filter(pc.match_substring_regex(text, "[.,]"))
    odd = split_distinct(marked.filter(~matches(marked, _plain(mark))))[0]
    return bool(_fits(_tidy(odd))[_OTHER[mark]].any())


def _plain(mark: str) -> str:
    return rf"-?\d+(?:[{mark}]\d+)?"


def write_unambiguously(numbers: Column) -> Column:
    """Return numbers as text that reads back the same whatever the decimal mark is said to be."""
    return pc.replace_substring_regex(numbers.cast(pa.string()), f"^({AMBIGUOUS})$", r"\10")


def without_infinity(numbers: np.ndarray) -> np.ndarray:
    infinite = np.isinf(numbers)
    return np.where(infinite, np.nan, numbers) if infinite.any() else numbers


def _parse_text(text: Column, decimal: str | None, clues: DecimalClues, name: str) -> np.ndarray:
    """Parse text as numbers. Most are plain under the expected mark, so only the others are looked at closely."""
    mark = decimal or clues.expected
    numbers = parse_plain(text, mark)
    if not (odd := np.isnan(numbers)).any():
        return numbers
    others, positions = split_distinct(text.filter(odd))
    if not decimal and doubts_mark(others, mark):
        return _parse_text(text, settle_decimal([text], clues, name), clues, name)
    numbers[odd] = _parse_distinct(others, mark)[positions]
    return numbers


def _cast(plain: Column, mark: str) -> np.ndarray:
    return without_infinity(
        np.asarray((pc.replace_substring(plain, ",", ".") if mark == "," else plain).cast(pa.float64()))
    )


def _parse_distinct(text: pa.Array, decimal: str) -> np.ndarray:
    text = _tidy(text)
    fits = _fits(text)
    fits[_OTHER[decimal]] = fits[_OTHER[decimal]] & ~matches(text, AMBIGUOUS)
    numbers = np.full(len(text), np.nan)
    for mark, rows in fits.items():
        plain = pc.replace_substring_regex(text.filter(rows), f"[{_OTHER[mark]}{_SPACES}]", "")
        numbers[rows] = _cast(plain, mark)
    return numbers


def _tidy(text: pa.Array) -> pa.Array:
    text = pc.replace_substring_regex(unwrap(text), "^'", "")
    text = pc.if_else(pc.match_substring_regex(text, "[０-９]"), pc.utf8_normalize(text, "NFKC"), text)
    text = pc.replace_substring_regex(text, r"^[−–-] ?", "-")
    return pc.replace_substring_regex(text, r"^\(([\d.,' ]+)\)$|^([\d.,' ]+)-$", r"-\1\2")


def _fits(text: pa.Array) -> dict[str, np.ndarray]:
    """Return, for each decimal mark, which values are numbers under it."""
    fits = {}
    for mark, other in _OTHER.items():
        grouped = rf"[1-9]\d{{0,2}}([{other}{_SPACES}]\d{{3}})+|[1-9]\d?([{other}]\d\d)+[{other}]\d{{3}}"
        ungrouped = rf"(\d+([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?"
        fits[mark] = matches(text, rf"[+-]?({ungrouped}|({grouped})([{mark}]\d*)?)")
    return fits


def _shown_marks(fits: dict[str, np.ndarray]) -> set[str]:
    return {mark for mark, other in _OTHER.items() if (fits[mark] & ~fits[other]).any()}
