"""The scan is the one pass over raw readings. It reduces the gauges, and runs the counter rules on from a carry.

Its rows hold each meter's hour as far as that hour's own readings tell. What lies between them is stored beside the
rows as spans, each with the hour in which it ends or was revised. So a partition depends only on its readings and the
carry before it, and hours and days are cut from the latest word on each span.
"""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, groupby

import numpy as np
import orjson
import pyarrow as pa

from heat_rollups.config.measurements import CascadeMeasurement
from heat_rollups.core.arrays.packing.tables import unpack
from heat_rollups.core.counters.thresholds import rules_version
from heat_rollups.core.readings.corrections import Correction, correct_readings, retirements
from heat_rollups.core.tiers.scan.settings import CounterSettings, ScanSettings
from heat_rollups.core.time.spans import ALWAYS, HOUR, Span
from heat_rollups.pipeline.engine.computed import Batch, Output, Written
from heat_rollups.pipeline.engine.gate import ready
from heat_rollups.pipeline.engine.stateful import StatefulStep
from heat_rollups.pipeline.engine.step import Advance, Figures, sum_partitions
from heat_rollups.pipeline.intake.corrections import adopt_corrections, corrections_in_force
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.project.devices import Devices
from heat_rollups.pipeline.project.project import CORRECTIONS_FILE
from heat_rollups.pipeline.steps.silence import pass_over_silence
from heat_rollups.pipeline.steps.spans import SpanTable
from heat_rollups.store.edit import Edit
from heat_rollups.store.files import PACKABLE, CorruptFile
from heat_rollups.store.manifest import HAS_CARRY, IS_STALE, Partition, Stale
from heat_rollups.store.pieces import Cut
from heat_rollups.store.view import View

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScanOutput(Output):
    spans: pa.Table = field(kw_only=True)


class ScanStep(StatefulStep):
    rules_version = rules_version()
    internal = True
    needs_complete = False
    batch_rows = 30_000_000

    def __init__(self, raw: RawStep, config: CascadeMeasurement, devices: Devices) -> None:
        super().__init__(
            raw.project,
            f"{raw.measurement}_scan",
            measurement=raw.measurement,
            description="One row is what a meter's own readings say of an hour.",
            inputs=[raw],
            settings=scan_settings(config, devices),
        )
        self._counters = max(len(config.counters), 1)
        self._raw = raw
        self._carried: dict[str, int] = {}  # meters, by a carry's file
        self.spans = SpanTable(f"{self.name}.spans")
        raw.dependants_chores[f"corrections of {self.measurement}"] = self._adopt_corrections
        raw.dependants_chores[self.spans.name] = self._rebuild_lost_spans

    def corrections(self, view: View | None = None) -> list[Correction]:
        return corrections_in_force(view or self.project.store, self.measurement)

    def fill(self, asked: Span, forced: Span, advance: Advance) -> list[Span]:
        self._rebuild_lost_spans()
        return super().fill(asked, forced, advance)

    def compute(self, batch: Batch) -> ScanOutput:
        from heat_rollups.core.tiers.scan.reduce import Reduced, join_pieces, reduce_piece
        from heat_rollups.core.tiers.scan.stitch import stitch, without_retired

        settings: ScanSettings = batch.settings
        store, raw, span = self.project.store, self.inputs[0].name, batch.span
        upcoming = batch.upcoming._replace(end=self.affordable_end(batch.upcoming))
        corrections = self.corrections(batch.edit)
        bearing = [each for each in corrections if each.start < upcoming.end and each.end > span.start]
        rules = {name: settings.rules(name, corrections, self.project.calendar) for name in settings.counters}
        columns = ["time", "key", *settings.fields]

        def reduce(readings: pa.Table) -> list[Reduced]:
            pieces = readings.to_batches()
            if bearing:
                pieces = [correct_readings(piece, bearing) for piece in unpack(readings).to_batches()]
            return [reduce_piece(piece, settings, rules, span.start) for piece in pieces if piece.num_rows]

        def reduce_file(cut: Cut) -> list[list[Reduced]]:
            return list(map(reduce, cut.pieces(store.files.read(cut.file, columns))))

        done, hours = batch.ahead.collect((settings, corrections)), batch.edit.partitions(raw, span)
        pieces = chain.from_iterable(batch.edit.reduce(hours, lambda cut: done.pop(cut, None) or reduce_file(cut)))
        reduced = join_pieces(list(pieces), settings)
        # Stitching and committing keep one core busy, so the others go on reading.
        batch.ahead.begin((settings, corrections), reduce_file, store.partitions(raw, upcoming))
        rows, spans, carry = stitch(reduced, batch.carry, settings, rules, Span(span.start, batch.through))
        rows = without_retired(rows, retirements(bearing)).replace_schema_metadata({PACKABLE: b""})
        return ScanOutput(rows, carry, spans=spans)

    def write(self, batch: Batch, output: Output) -> Written:
        assert isinstance(output, ScanOutput)
        changed, stored = self.spans.write(batch, output.spans)
        for cause, alike in groupby(changed, batch.cause):
            self.mark_dependants(batch.edit, list(alike), stored, cause)
        return super().write(batch, output)

    def remove(self, edit: Edit, stored: Sequence[Partition]) -> None:
        hours = Span(stored[0].start, stored[-1].end)
        self.mark_dependants(edit, edit.partitions(self.spans.name, hours), {})
        edit.remove(self.spans.name, hours)
        super().remove(edit, stored)

    def summarise(self, rows: pa.Table, row_edges: np.ndarray) -> Figures:
        readings = sum_partitions(rows, "reading_count", row_edges).astype(int)
        return {"readings": readings, "meters": np.diff(row_edges)}

    def meters_known(self, instant: int) -> int:
        """Return about how many meters have been heard from by then, going by the next carry."""
        kept = self.project.store.first(self.name, Span(instant - 1, ALWAYS.end), HAS_CARRY)
        if kept is None:
            return 0
        if (name := str(kept.carry_file)) not in self._carried:
            with suppress(CorruptFile):  # whoever needs it will report that
                self._carried[name] = self.project.store.files.read(name, ["of"]).num_rows // self._counters
        return self._carried.get(name, 0)

    def unbroken_since(self, edit: Edit, span: Span) -> int:
        """Return since when every hour has landed. After one that never has, the state starts afresh."""
        landed = [] if span.empty else ready(edit, self, [span])
        return landed[-1].start if landed and landed[-1].end == span.end else span.end

    def unaffected_until(self, edit: Edit, old: Partition, carry: pa.Table) -> int:
        """Return how far later rows stand. Only its own readings or a correction change a meter's rows."""
        woken = {each.key for each in self.corrections(edit) if max(each.start, each.end) >= old.end}
        return pass_over_silence(edit, self, old, carry, woken)

    def costs(self, inputs: Sequence[Partition]) -> np.ndarray:
        meters = np.array([orjson.loads(hour.summary).get("meters", 0) for hour in inputs])
        # A repair replays a batch, so a small fleet's is kept short. A large fleet's carry is worth more rows.
        for_rows = np.minimum(100 * meters, 100_000 + 9 * meters)
        # At worst no reading can be left out, and each counter holds its own copy of them.
        return (super().costs(inputs) + for_rows) * self._counters

    def mark_dependants(
        self, edit: Edit, changed: Sequence[Partition], stored: Mapping[int, Partition], why: Stale = Stale.INPUT
    ) -> None:
        # An hour's first and last readings bear on the hours beside it.
        revised = [each for new in changed for each in (new, stored.get(new.start)) if each]
        self.invalidate(
            edit, [Span(min(each.start, each.reach or each.start) - HOUR, each.end + HOUR) for each in revised], why
        )

    def _rebuild_lost_spans(self) -> None:
        """Mark the scan stale where its spans are, since a corrupt file marks only the partitions that hold it."""
        store = self.project.store
        if lost := store.spans(self.spans.name, ALWAYS, IS_STALE):
            store.change(lambda edit: edit.mark_stale(self.name, lost, Stale.INPUT))

    def _adopt_corrections(self) -> None:
        """Take in new corrections. An unknown key is only a warning, since its readings may be yet to come."""
        store, keys = self.project.store, {new.key for new in adopt_corrections(self._raw) if new.kind != "inactive"}
        latest = store.last(self.name, self.project.lifetime(), HAS_CARRY) if keys else None
        if latest and latest.carry_file:
            known = set(store.read_file(latest.carry_file, ["key"])["key"].to_pylist())
            for key in sorted(keys - known) if known else ():
                _log.warning("%s names %s, which has had no readings so far; check its spelling", CORRECTIONS_FILE, key)


def scan_settings(config: CascadeMeasurement, devices: Devices) -> ScanSettings:
    counters = {}
    for place, (name, counter) in enumerate(config.counters.items()):
        by_key = {
            f"{limit}_by_key": (devices.limits(limit) if place == 0 else {}) | devices.limits(f"{name}_{limit}")
            for limit in ("max_rate", "rollover")
        }
        counters[name] = CounterSettings.model_validate(counter.model_dump() | by_key)
    return ScanSettings(counters=counters, gauges=config.read_gauges, max_gap=config.model_dump()["max_gap"])
