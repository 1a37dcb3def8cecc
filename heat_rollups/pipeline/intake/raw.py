"""The raw tier holds each reading once, whoever delivered it."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from heat_rollups.config.influxdb import InfluxSourceConfig
from heat_rollups.config.measurements import ARRIVAL_FIELD
from heat_rollups.connectors.source import Source
from heat_rollups.core.arrays.tables import values
from heat_rollups.core.time.spans import ALWAYS, DAY, Span
from heat_rollups.pipeline.engine.step import Figures, Step, count_meters
from heat_rollups.pipeline.intake.late import note_late
from heat_rollups.pipeline.project.devices import Devices, load_devices
from heat_rollups.pipeline.project.project import Project
from heat_rollups.store.edit import Edit
from heat_rollups.store.manifest import Partition, Stale, partitions

_DEFAULT_LOOKBACK = 35 * DAY


class RawStep(Step):
    """This class is what landing needs of a raw step. `PushedRaw` and `PulledRaw` say how its hours are filled."""

    pulled: bool

    def __init__(self, project: Project, measurement: str) -> None:
        self.config = project.config.measurements[measurement]
        super().__init__(
            project,
            f"{measurement}_raw",
            measurement=measurement,
            description=f"One row is one reading of `{measurement}`, with repeats and corrections resolved.",
            offset=self.config.offset,
            columns=self.config.field_names,
        )
        self.log_name = f"{self.name}.deliveries"

    @cached_property
    def source(self) -> Source:
        project, source = self.project, self.config.source
        assert source is not None
        if isinstance(source, InfluxSourceConfig):
            from heat_rollups.connectors.influxdb.source import InfluxSource

            assert project.config.influxdb is not None
            name = source.measurement or self.measurement
            return InfluxSource(
                project.config.influxdb, source.bucket, name, self.config.key, self.columns, [ARRIVAL_FIELD]
            )
        from heat_rollups.connectors.simulator import simulate

        return simulate(
            source.model,
            meters=source.meters,
            seed=source.seed,
            start=project.start() or project.calendar.floor("day", project.clock()),
            clock=project.clock,
            faults=source.faults,
            every=source.every,
        )

    @cached_property
    def devices(self) -> Devices:
        return load_devices(self.project.root, self.project.config.key_columns)[self.measurement]

    def horizon(self, now: int) -> int:
        """Return the last multiple of `every` since midnight that is at least the offset ago."""
        midnight = self.project.calendar.floor("day", now - self.offset)
        return midnight + (now - self.offset - midnight) // self.config.every * self.config.every

    def completed_by_files(self, through: int) -> int:
        """Return the instant up to which files that reach to `through` make the step's hours complete."""
        raise NotImplementedError

    def retention(self) -> int | None:
        """Return how long readings can be fetched before they expire, or None if there is no such limit."""
        raise NotImplementedError

    def newest_readings(self, now: int, meters: int) -> np.ndarray:
        """Return when meters were last read, newest first. At least this many `meters` are looked for."""
        raise NotImplementedError

    def last_with_readings(self, before: int) -> Partition | None:
        return self.project.store.last(self.name, Span(ALWAYS.start, before), partitions.c.rows > 0)

    def lookback(self) -> int:
        """Return how far back the source is searched for changes."""
        return self.config.lookback or self.retention() or _DEFAULT_LOOKBACK

    def say_sealed(self) -> str:
        first_day = self.project.show_day(self.sealed_until(self.project.store))
        return f"The days of `{self.measurement}` before {first_day} are sealed, since their readings have expired."

    def with_every_field(self, readings: pa.Table) -> pa.Table:
        for name in (name for name in self.columns if name not in readings.column_names):
            readings = readings.append_column(name, pa.array(values(readings, name)))
        return readings

    def mark_dependants(
        self, edit: Edit, changed: Sequence[Partition], stored: Mapping[int, Partition], why: Stale = Stale.INPUT
    ) -> None:
        note_late(edit, self, changed, stored)
        super().mark_dependants(edit, changed, stored, why)

    def summarise(self, rows: pa.Table, row_edges: np.ndarray) -> Figures:
        return {"readings": np.diff(row_edges), "meters": count_meters(rows, row_edges)}
