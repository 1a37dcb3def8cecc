"""This models the whole of heat_rollups.toml, and loads it."""

import tomllib
from datetime import date, datetime
from difflib import get_close_matches
from pathlib import Path
from typing import Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import Field, ValidationError, field_validator, model_validator
from pydantic_core import ErrorDetails

from heat_rollups.config.cluster import StoreConfig, WorkersConfig
from heat_rollups.config.desk import DeskConfig
from heat_rollups.config.fields import Kept, Model, Name, Variable
from heat_rollups.config.influxdb import InfluxConnection, InfluxSourceConfig
from heat_rollups.config.layouts import LayoutConfig
from heat_rollups.config.measurements import CascadeMeasurement, Measurement
from heat_rollups.config.metrics import BuiltInMetric
from heat_rollups.errors import UserError

CONFIG_FILE = "heat_rollups.toml"


class AlertsConfig(Model):
    webhook_env: Variable | None = None
    apprise_env: Variable | None = None


class LatenessConfig(Model):
    schedule: str = "0 6 * * 1"


class WeatherConfig(Model):
    """The [weather] table names the gauge of outdoor temperature."""

    gauge: str  # as "measurement.gauge"
    base: float = 17.0  # the temperature under which a day counts degree days

    @property
    def measurement(self) -> str:
        return self.gauge.partition(".")[0]

    @property
    def name(self) -> str:
        return self.gauge.partition(".")[2]


class Config(Model):
    timezone: str = "UTC"
    start: date | None = Field(None, ge=date(1990, 1, 1))
    keep_done: Kept = None
    measurements: dict[Name, Measurement] = Field(min_length=1)
    metrics: dict[Name, BuiltInMetric] = Field(default_factory=dict)
    layouts: dict[str, LayoutConfig] = Field(default_factory=dict)
    weather: WeatherConfig | None = None
    influxdb: InfluxConnection | None = None
    store: StoreConfig = StoreConfig()
    workers: WorkersConfig | None = None
    alerts: AlertsConfig = AlertsConfig()
    lateness: LatenessConfig = LatenessConfig()
    desk: DeskConfig = DeskConfig()

    @property
    def key_columns(self) -> dict[str, str]:
        """Return each measurement's key column."""
        return {name: measurement.key for name, measurement in self.measurements.items()}

    @field_validator("timezone")
    @classmethod
    def _check_zone(cls, name: str) -> str:
        try:
            zone = ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            by_city = {known.rpartition("/")[2].lower(): known for known in sorted(available_timezones())}
            close = get_close_matches(name.rpartition("/")[2].lower(), by_city, n=1)
            example = by_city[close[0]] if close else "Europe/Copenhagen"
            raise ValueError(f'{name!r} is not a time zone; use its IANA name, such as "{example}"') from None
        if len({datetime(2026, month, 1, tzinfo=zone).timestamp() % 3600 for month in (1, 7)}) > 1:
            raise ValueError(f"{name} moves its clocks by a part of an hour; use a zone with whole hours, such as UTC")
        return name

    @model_validator(mode="after")
    def _check_connection(self) -> Self:
        for name, measurement in self.measurements.items():
            publishes = any(targets.influxdb for targets in measurement.targets)
            if not self.influxdb and (publishes or isinstance(measurement.source, InfluxSourceConfig)):
                raise ValueError(f"measurement `{name}` uses InfluxDB; add an [influxdb] table with its `url`")
        return self

    @model_validator(mode="after")
    def _check_weather(self) -> Self:
        cascades = {name: each for name, each in self.measurements.items() if isinstance(each, CascadeMeasurement)}
        gauges = [f"{name}.{gauge}" for name, each in cascades.items() for gauge in each.read_gauges]
        if self.weather and self.weather.gauge not in gauges:
            choices = f"choose among {', '.join(gauges)}" if gauges else "add one to a measurement's `gauges`"
            raise ValueError(f'weather.gauge: there is no gauge "{self.weather.gauge}"; {choices}')
        return self

    @model_validator(mode="after")
    def _check_workers(self) -> Self:
        if self.workers and not self.store.manifest_env:
            raise ValueError("[workers] need a PostgreSQL manifest; set `manifest_env` under [store]")
        return self


def parse_config(text: str) -> Config:
    try:
        return Config.model_validate(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{CONFIG_FILE} is not valid TOML: {error}") from None
    except ValidationError as error:
        raise UserError("\n".join(f"{CONFIG_FILE}: {describe_invalid(each)}" for each in error.errors())) from None


def load_config(root: Path) -> Config:
    path = root / CONFIG_FILE
    if not path.is_file():
        raise UserError(f"{root} has no {CONFIG_FILE}; change to a project, or make one with `heat-rollups init DIR`")
    try:
        config = parse_config(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise UserError(f"{CONFIG_FILE} is not UTF-8; save it as UTF-8") from None
    if config.influxdb and config.influxdb.ca_file:
        connection = config.influxdb.model_copy(update={"ca_file": root / config.influxdb.ca_file})
        return config.model_copy(update={"influxdb": connection})
    return config


def describe_invalid(error: ErrorDetails) -> str:
    key = ".".join(str(part) for part in error["loc"] if not str(part).startswith(("<", "[")))
    if error["type"] == "missing":
        problem = "this key is required; add it"
    elif error["type"] == "value_error":
        problem = str(error["ctx"]["error"])
    else:
        problem = error["msg"][0].lower() + error["msg"][1:]
    return ": ".join(filter(None, (key, problem)))
