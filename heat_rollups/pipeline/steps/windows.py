"""This module builds the tier of a windowed measurement."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from heat_rollups.config.fields import Duration, Model, format_duration
from heat_rollups.config.measurements import WindowedField, WindowedMeasurement
from heat_rollups.core.arrays.tables import values
from heat_rollups.core.readings.validity import valid_only
from heat_rollups.core.tiers.windowed import window_rows
from heat_rollups.core.time.spans import HOUR
from heat_rollups.pipeline.engine.computed import Batch, ComputedStep, Output
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.store.manifest import Partition


class WindowSettings(Model):
    window: Duration
    fields: dict[str, WindowedField]


class WindowsStep(ComputedStep):
    """This step's partitions are hours. The open one is refreshed at each `every`, with the windows that have ended."""

    needs_complete = False
    batch_rows = 3_000_000

    def __init__(self, raw: RawStep, config: WindowedMeasurement) -> None:
        window = format_duration(config.window)
        fields = {name: field.model_copy(update={"fn": field.fn or config.fn}) for name, field in config.fields.items()}
        super().__init__(
            raw.project,
            f"{raw.measurement}_windows",
            measurement=raw.measurement,
            description=f"One row is one meter's {window} window, stamped with its start.",
            inputs=[raw],
            settings=WindowSettings.model_validate({"window": window, "fields": fields}),
            columns=config.field_names,
        )

    def compute(self, batch: Batch) -> Output:
        partitions = batch.edit.partitions(self.inputs[0].name, batch.span)
        readings = batch.edit.read(partitions, ["time", "key", *batch.settings.fields])
        return Output(ended_windows(readings, batch.settings, partitions))


def ended_windows(readings: pa.Table, settings: WindowSettings, hours: Sequence[Partition]) -> pa.Table:
    """Return a row for each meter and window of these consecutive raw hours that is known to its end."""
    fields = {name: valid_only(values(readings, name), field) for name, field in settings.fields.items()}
    rows = window_rows(
        pa.table({"time": readings["time"], "key": readings["key"], **fields}),
        window=settings.window,
        origin=hours[0].start,
        methods={name: str(field.fn) for name, field in settings.fields.items()},
    )
    time = values(rows, "time")
    known_through = np.array([hour.through for hour in hours])[(time - hours[0].start) // HOUR]
    return rows.filter(time + settings.window <= known_through)
