"""A delivery is readings that came together. It hides whether they are in memory or staged in files."""

from functools import partial
from typing import NamedTuple

import pyarrow as pa

from heat_rollups.config.flags import Flags
from heat_rollups.core.arrays.hashing import RowHasher, add_hashes
from heat_rollups.core.arrays.hour_index import HourIndex
from heat_rollups.core.arrays.tables import NO_ROWS, concat, extent
from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.core.readings.deliveries import merge, numbered
from heat_rollups.core.readings.validity import field_rules
from heat_rollups.core.time.spans import Span
from heat_rollups.errors import UserError
from heat_rollups.pipeline.intake.imports import Import
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.intake.staging import Staged
from heat_rollups.pipeline.project.forgotten import Forgotten
from heat_rollups.store.edit import file_groups


class Delivery(NamedTuple):
    readings: pa.Table  # those in memory, which include all interval values
    name: str = ""
    digest: str = ""  # of the file's bytes
    flags: Flags = {}  # noqa: RUF012
    continues: Import | None = None  # the import of the same file before it grew
    staged: Staged = Staged()  # the readings that were written while a large file was being read

    @property
    def num_rows(self) -> int:
        """Return how many readings came, those of forgotten meters too."""
        return self.readings.num_rows + self.staged.num_rows + sum(self.staged.left_out)

    def extent(self) -> Span:
        spans = [span for span in (extent(self.readings), self.staged.extent) if not span.empty]
        return Span(min(spans).start, max(span.end for span in spans)) if spans else Span(0, 0)

    def content(self) -> str:
        """Return a hash of the readings that does not depend on their order."""
        return add_hashes([RowHasher().whole(self.readings), self.staged.content])

    def conflicts(self, raw: RawStep) -> pa.Table:
        """Return the readings about which the delivery's rows disagree, as in `Merged.conflicts`, ordered by time."""
        index = HourIndex.of(self.readings, partial(raw.project.calendar.floor, "hour"))
        hours, rules = index.hours(), field_rules(raw.config)
        in_groups = map_threaded(
            lambda some: merge(NO_ROWS, numbered(index.take(some), 1), some[0], rules).conflicts,
            [hours[group] for group in file_groups(index.counts(hours))],
        )
        return concat([table for tables in (*in_groups, self.staged.conflicts()) for table in tables]).sort_by("time")

    def without(self, erased: Forgotten) -> "Delivery":
        """Return the delivery without erased readings. Refuse if an erasure since staging has deleted its files."""
        if self.staged.number and self.staged.forgotten != erased:
            raise UserError("a meter was forgotten while the file was being read; take the file in again")
        return self._replace(readings=erased.keep_out(self.readings))

    def count_erased(self, erased: Forgotten) -> int:
        return sum(self.staged.left_out) + self.readings.num_rows - erased.keep_out(self.readings).num_rows
