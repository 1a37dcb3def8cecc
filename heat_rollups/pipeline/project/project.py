"""A project is an opened folder, with its configuration, calendar and store."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self
from zoneinfo import ZoneInfo

from heat_rollups.config.cluster import WorkersConfig, require_extra
from heat_rollups.config.measurements import CascadeMeasurement
from heat_rollups.config.project import CONFIG_FILE, Config, load_config
from heat_rollups.core.time.spans import ALWAYS, HOUR, Span
from heat_rollups.core.time.windows import Calendar
from heat_rollups.errors import UserError
from heat_rollups.pipeline.project.devices import DEVICES_FILE, Devices, load_devices
from heat_rollups.store.edit import Edit
from heat_rollups.store.notes import Note
from heat_rollups.store.store import Store
from heat_rollups.store.view import View

CORRECTIONS_FILE = "corrections.csv"
TENANCIES_FILE = "tenancies.csv"
JOURNAL_FILE = "desk_journal.jsonl"
DESK_LOCK = ".desk.lock"
_DEFINING = (CONFIG_FILE, DEVICES_FILE, "*.py", "metrics/**/*.py")


class Zone(Note):
    """This note records the time zone that the stored hours and days follow."""

    kind = "timezone"
    name: str


class Units(Note):
    """This note records the units that the stored readings are in, by measurement and field."""

    kind = "units"
    by_field: dict[str, str]


class Start(Note):
    """This note records the first day of a project that does not configure one."""

    kind = "start"
    midnight: int


@dataclass
class Project:
    root: Path
    config: Config
    clock: Callable[[], int] = time.time_ns

    @classmethod
    def open(cls, root: Path | str = ".", clock: Callable[[], int] = time.time_ns) -> Self:
        root = Path(root).resolve()
        return cls(root, load_config(root), clock)

    @cached_property
    def calendar(self) -> Calendar:
        return Calendar(ZoneInfo(self.config.timezone))

    @cached_property
    def devices(self) -> dict[str, Devices]:
        """Return each measurement's devices, as devices.csv was when this was first asked for."""
        return load_devices(self.root, self.config.key_columns)

    @cached_property
    def store(self) -> Store:
        files = self.config.store.files
        store = Store.open(files if "://" in files else self.root / files, self.config.store.manifest_url())
        zone, units = store.get(Zone), store.get(Units)
        if zone and zone.name != self.config.timezone:
            raise UserError(
                f"the stored hours and days follow {zone.name}, but {CONFIG_FILE} says {self.config.timezone}; "
                f'put back timezone = "{zone.name}", or make a new project for the other zone'
            )
        for field, unit in units.by_field.items() if units else ():
            if self._units.get(field, unit) != unit:
                raise UserError(
                    f"the stored values of {field} are in {unit}, but {CONFIG_FILE} says {self._units[field]}; "
                    f'put back unit = "{unit}". `ingest --unit` and `export --unit` convert from and to other units'
                )
        return store

    def pin_meanings(self, edit: Edit) -> None:
        """Record the zone and the units that stored readings are in. Changing either would falsify them all."""
        if edit.get(Zone) is None:
            edit.keep(Zone(name=self.config.timezone))
        pinned = units.by_field if (units := edit.get(Units)) else {}
        if pinned != self._units | pinned:
            edit.keep(Units(by_field=self._units | pinned))

    @cached_property
    def _units(self) -> dict[str, str]:
        return {
            f"{name}.{counter.field}": counter.unit
            for name, measurement in self.config.measurements.items()
            if isinstance(measurement, CascadeMeasurement)
            for counter in measurement.counters.values()
            if counter.unit
        }

    def defining_files(self) -> list[Path]:
        """Return the files that define the project's steps."""
        return [path for pattern in _DEFINING for path in self.root.glob(pattern) if path.is_file()]

    def workers(self) -> WorkersConfig:
        if not self.config.workers:
            raise UserError(f"this project has no workers; add a [workers] table with `broker_env` to {CONFIG_FILE}")
        require_extra("[workers]", "dagster_celery", "dagster_postgres", "redis")
        return self.config.workers

    def start(self, view: View | None = None) -> int | None:
        """Return the first day's midnight, as configured or else from the earliest data. It is None without either."""
        if self.config.start:
            return self.calendar.midnight(self.config.start)
        start = (view or self.store).get(Start)
        return start.midnight if start else None

    def set_start(self, edit: Edit, midnight: int) -> None:
        edit.keep(Start(midnight=midnight))

    def lifetime(self) -> Span:
        """Return the span from the project's start to the end of today."""
        end = self.calendar.ceil("day", self.clock() + 1)
        start = self.start()
        return Span(end if start is None else min(start, end), end)

    def published_span(self) -> Span:
        """Return the span that publishing may touch."""
        first_day = self.config.influxdb.publish_from if self.config.influxdb else None
        return Span(self.calendar.midnight(first_day), ALWAYS.end) if first_day else ALWAYS

    def show(self, instant: int) -> str:
        return f"{self.calendar.local(instant):%Y-%m-%d %H:%M}"

    def show_day(self, instant: int) -> str:
        return f"{self.calendar.local(instant):%Y-%m-%d}"

    def show_span(self, span: Span) -> str:
        """Return a span as messages show it: its day or hour, or the first and the last of them."""
        show = self.show_day if span == self.calendar.cover("day", span) else self.show
        first, last = show(span.start), show(span.end - HOUR)
        return first if first == last else f"{first} to {last}"
