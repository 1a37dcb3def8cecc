"""This module says what the pipeline asks of a place that it pulls readings from."""

from typing import Protocol

import pyarrow as pa

from heat_rollups.core.time.spans import Span


class Source(Protocol):
    """A source gives one measurement's readings. Every method either answers in full or raises `UserError`."""

    def read(self, span: Span) -> pa.Table:
        """Return the readings taken in `span`, in any order.

        Columns: `time` (int64 nanoseconds), `key` (dictionary of int32 to string), and one float64 column per
        field, in which NaN is a missing value. No column holds nulls.
        """

    def fingerprints(self, span: Span) -> dict[int, str]:
        """Return, by the start of each hour that has readings, a short text that changes when they change.

        `span` starts and ends on the project's hour edges, which in some zones are not UTC's. If a thread's next
        `read` is of the same span, it may be given the very readings that were hashed.
        """

    def retention(self) -> int | None:
        """Return for how many nanoseconds the source keeps a reading, or None if it keeps them for ever."""

    def earliest(self) -> int | None:
        """Return the time of the first reading, leaving out strays from years before, or None if there is none."""
