"""The parts of `heat_rollups.toml` that name an InfluxDB server and places on it."""

from datetime import date
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, ConfigDict, Field, field_validator

from heat_rollups.config.fields import Duration, Model, Variable, duration


def _check_name(name: str) -> str:
    if not name or not name.isprintable():
        raise ValueError("an InfluxDB name cannot be empty or hold a line break, tab or other control character")
    return name


InfluxName = Annotated[str, AfterValidator(_check_name)]


class InfluxConnection(Model):
    """This is the [influxdb] table. It holds no secrets, but names the environment variables that do."""

    model_config = ConfigDict(hide_input_in_errors=True)

    url: str
    org: str | None = None
    token_env: Variable = "INFLUXDB_TOKEN"
    username_env: Variable = "INFLUXDB_USERNAME"
    password_env: Variable = "INFLUXDB_PASSWORD"
    ca_file: Path | None = None
    timeout: Duration = Field(default=duration("2m"), gt=0)
    retries: int = Field(default=3, ge=0, le=10)
    publish_from: date | None = None

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        if any(mark in url for mark in "@?#"):
            raise ValueError(
                "the address cannot hold credentials or a query; "
                "set INFLUXDB_TOKEN, or INFLUXDB_USERNAME and INFLUXDB_PASSWORD, in the environment"
            )
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("write the server's address in full, such as http://localhost:8086")
        return parts.geturl().rstrip("/")


class InfluxSourceConfig(Model):
    """This says where a measurement's readings are pulled from. `measurement` defaults to its own name."""

    type: Literal["influxdb"]
    bucket: InfluxName
    measurement: InfluxName | None = None


class InfluxTarget(Model):
    """A target is the place in InfluxDB where one tier or metric is published."""

    bucket: InfluxName
    measurement: InfluxName
