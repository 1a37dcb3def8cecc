"""The `publish` keys: where a tier, a measurement's windows or a metric is published."""

from pathlib import Path
from typing import Any, Self

from pydantic import field_validator, model_validator

from heat_rollups.config.fields import Model
from heat_rollups.config.influxdb import InfluxName, InfluxTarget


class Targets(Model):
    """Targets are a measurement in InfluxDB, a folder of Parquet files, or both."""

    bucket: InfluxName | None = None
    measurement: InfluxName | None = None
    folder: Path | None = None  # relative to the project's folder
    device_columns: tuple[str, ...] = ()  # the columns of devices.csv to add to each row

    @property
    def influxdb(self) -> InfluxTarget | None:
        if self.bucket is None or self.measurement is None:
            return None
        return InfluxTarget(bucket=self.bucket, measurement=self.measurement)

    @field_validator("folder", mode="before")
    @classmethod
    def _check_folder(cls, given: Any) -> Any:
        if isinstance(given, str) and (not given.strip() or "://" in given or not given.isprintable()):
            raise ValueError('give the path of a folder on this machine, as in "out/daily"')
        return given

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        if (self.bucket is None) != (self.measurement is None) or not (self.bucket or self.folder):
            raise ValueError("it needs a `folder`, or a `bucket` and a `measurement` in InfluxDB, or all three")
        return self
