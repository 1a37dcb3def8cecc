"""Hourly and daily figures from meter telemetry. Names load on first use, so the command line starts quickly."""

from importlib import import_module
from typing import Any

_HOMES: dict[str, str] = {
    "dagster_definitions": "heat_rollups.defs.assemble",
    "metric": "heat_rollups.pipeline.steps.metrics.declare",
    "rollup": "heat_rollups.core.rollup.table",
    "read": "heat_rollups.pipeline.frames",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'heat_rollups' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
