"""The one pass over raw readings: it reduces the gauges, and runs the counter rules forward from a carry.

What a later reading reveals about an earlier hour is stored with the later partition, as a revision. So a partition
depends only on its readings and the carry before it, and the hourly tier takes the latest word on each row.
"""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import orjson
import pyarrow as pa

from heat_rollups.config.measurements import CascadeMeasurement
from heat_rollups.core.arrays.packing.columns import unpack
from heat_rollups.core.readings.corrections import Correction, correct_readings, retirements
from heat_rollups.core.tiers.scan.settings import CounterSettings, ScanSettings
from heat_rollups.core.time.spans import HOUR, Span
from heat_rollups.pipeline.engine.plan import affordable_end
from heat_rollups.pipeline.engine.step import Batch, Output, Step
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.project.devices import Devices
from heat_rollups.store.edit import Edit
from heat_rollups.store.manifest import Partition
from heat_rollups.store.pieces import Cut
from heat_rollups.store.view import View


class ScanStep(Step):
    internal = True
    stateful = True
    carry_by_meter = True
    needs_complete = False
    batch_rows = 30_000_000

    def __init__(self, raw: RawStep, config: CascadeMeasurement, devices: Devices) -> None:
        super().__init__(
            raw.project,
            f"{raw.measurement}_scan",
            measurement=raw.measurement,
            description="One row is a meter's hour as first seen, or a later revision of its counters.",
            inputs=[raw],
            settings=scan_settings(config, devices),
        )
        self._counters = max(len(config.counters), 1)
        self.corrections_note = f"corrections/{raw.measurement}"

    def corrections(self, view: View | None = None) -> list[Correction]:
        """Those that have been adopted."""
        return [Correction(*each) for each in (view or self.project.store).note(self.corrections_note, [])]

    def compute(self, batch: Batch) -> Output:
        from heat_rollups.core.tiers.scan.reduce import Reduced, join_pieces, reduce_piece
        from heat_rollups.core.tiers.scan.stitch import stitch, without_retired

        settings: ScanSettings = batch.settings
        store, raw, span = self.project.store, self.inputs[0].name, batch.span
        upcoming = batch.upcoming._replace(end=affordable_end(self, batch.upcoming))
        corrections = self.corrections(batch.edit)
        bearing = [each for each in corrections if each.start < upcoming.end and each.end > span.start]
        rules = {name: settings.rules(name, corrections) for name in settings.counters}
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
        rows, carry = stitch(reduced, batch.carry, rules, span.start, batch.through)
        return Output(without_retired(rows, retirements(bearing)), carry)

    def woken(self, edit: Edit, instant: int) -> set[str]:
        return {each.key for each in self.corrections(edit) if max(each.start, each.end) >= instant}

    def costs(self, inputs: Sequence[Partition]) -> np.ndarray:
        # A meter gets rows for the hours between its readings too.
        meters = np.maximum.accumulate([orjson.loads(hour.summary).get("meters", 0) for hour in inputs])
        # A repair replays a batch, so a small fleet's is kept short. A large fleet's carry is worth more rows.
        for_rows = np.minimum(100 * meters, 100_000 + 9 * meters)
        # At worst no reading can be left out, and each counter holds its own copy of them.
        return (super().costs(inputs) + for_rows) * self._counters

    def affected(self, new: Partition, old: Partition | None) -> Span:
        # An hour is not final while the one before it is missing.
        return super().affected(new, old)._replace(end=new.end if old else new.end + HOUR)


def scan_settings(config: CascadeMeasurement, devices: Devices) -> ScanSettings:
    counters = {}
    for place, (name, counter) in enumerate(config.counters.items()):
        by_key = {
            f"{limit}_by_key": (devices.limits(limit) if place == 0 else {}) | devices.limits(f"{name}_{limit}")
            for limit in ("max_rate", "rollover")
        }
        counters[name] = CounterSettings.model_validate(counter.model_dump() | by_key)
    return ScanSettings(counters=counters, gauges=config.gauges, max_gap=config.model_dump()["max_gap"])
