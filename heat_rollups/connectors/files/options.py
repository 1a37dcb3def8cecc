"""The options of reading are what a user can say about a file that the file does not say itself."""

from dataclasses import dataclass
from typing import Literal, Self, cast

from heat_rollups.config.flags import FileFlags, split_pairs

DateOrder = Literal["day-first", "month-first", "year-first"]
DecimalMark = Literal[".", ","]


@dataclass(frozen=True)
class ReadOptions:
    sheet: str | None = None
    where: tuple[tuple[str, str], ...] = ()
    """A row must match these (column, value) pairs in every column named, with any of the values given for it."""
    date_order: DateOrder | None = None
    decimal: DecimalMark | None = None
    dated: bool = True
    """If this is set, a first or last row that lacks the others' date may be taken for units or a note."""

    @classmethod
    def of(cls, flags: FileFlags) -> Self:
        order, mark = cast("DateOrder | None", flags.date_order), cast("DecimalMark | None", flags.decimal)
        return cls(flags.sheet, split_pairs(flags.where), order, mark)


DEFAULT_OPTIONS = ReadOptions()
