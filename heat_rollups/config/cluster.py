"""The [store] and [workers] tables say where the store is, and how steps run on other machines."""

import os
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Self
from urllib.parse import urlsplit

from pydantic import field_validator, model_validator

from heat_rollups.config.fields import Duration, Model, Variable, duration, parse_duration
from heat_rollups.errors import UserError


class StoreConfig(Model):
    files: str = "data"
    manifest_env: Variable | None = None

    @field_validator("files")
    @classmethod
    def _refuse_credentials(cls, files: str) -> str:
        if "://" in files and "@" in files:
            raise ValueError("leave the credentials out, and set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead")
        return files

    def manifest_url(self) -> str | None:
        if self.manifest_env is None:
            return None
        require_extra("[store] manifest_env", "psycopg2")
        return postgres_url(self.manifest_env)


class WorkersConfig(Model):
    broker_env: Variable
    lost_after: Duration = duration("1m")

    @model_validator(mode="after")
    def _check_patience(self) -> Self:
        if self.lost_after < parse_duration("10s"):
            raise ValueError("`lost_after` must be at least 10s, or a busy worker is taken for a dead one")
        return self

    def broker_url(self) -> str:
        return _secret_url(self.broker_env, ("redis", "rediss"), ":PASSWORD@HOST:6379/0")


def require_extra(what: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise UserError(f'{what} needs the cluster extra; in a clone of heat-rollups, run pip install ".[cluster]"')


def postgres_url(variable: str) -> str:
    """Return the PostgreSQL URL in a variable. It must name psycopg2, the only driver that Dagster works with."""
    return _secret_url(variable, ("postgresql+psycopg2",), "USER:PASSWORD@HOST/DATABASE")


def _secret_url(variable: str, schemes: Sequence[str], example: str) -> str:
    """Return the URL in a variable. A misplaced password is refused, since libraries quote what they cannot read."""
    url, shape = os.environ.get(variable, ""), f"{schemes[0]}://{example}"
    if not url:
        raise UserError(f"set the environment variable {variable} to a URL such as {shape}")
    if url.partition("://")[0] not in schemes:
        raise UserError(f"{variable} must start with {schemes[0]}://, as in {shape}")
    try:
        parts = urlsplit(url)
        readable = parts.port != 0 and "password=" not in parts.query
    except ValueError:
        readable = False
    if not readable or url.count("@") > min(parts.netloc.count("@"), 1):
        raise UserError(f"{variable} must look like {shape}; in the password, write @ / ? # as %40 %2F %3F %23")
    return url
