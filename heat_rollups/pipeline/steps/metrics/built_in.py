"""Declaring the [metrics.*] tables as a Python metric is declared."""

from collections.abc import Mapping
from importlib import import_module

from heat_rollups.config.measurements import CascadeMeasurement, Measurement
from heat_rollups.config.metrics import ExponentialFilter, RunningTotal
from heat_rollups.core.tiers.columns import TierColumns
from heat_rollups.errors import UserError
from heat_rollups.pipeline.steps.metrics.declare import Definition, declare


def define_built_in(config: RunningTotal | ExponentialFilter, measurements: Mapping[str, Measurement]) -> Definition:
    offered = _additive if isinstance(config, RunningTotal) else _momentary
    choices = {
        f"{name}.{alias}": (name, column)
        for name, measurement in measurements.items()
        for alias, column in offered(measurement).items()
    }
    if config.of not in choices:
        wanted = (
            "a daily column that adds up" if isinstance(config, RunningTotal) else "a gauge's field or a windowed field"
        )
        named = ", ".join(dict.fromkeys(".".join(choice) for choice in choices.values())) or "none"
        raise UserError(f'`of` is "{config.of}", but must be {wanted}; this project has {named}')
    measurement, column = choices[config.of]
    if isinstance(config, RunningTotal):
        since = f"since the start of the {config.restart}" if config.restart else "so far"
        tier, description = (
            "daily",
            f"One row is one meter's total of {column} {since}, with the day it is stamped with.",
        )
    else:
        tier, description = "raw", f"One row is one valid reading of {column}, filtered with alpha = {config.alpha}."
    arguments = {
        "of": f"{measurement}.{tier}",
        "columns": [column],
        "where": config.where,
        "options": config.model_dump(exclude={"type", "of", "where", "publish"}, exclude_none=True),
        "many": True,
        "publish": config.publish,
    }
    return Definition(
        declare(arguments),
        load=lambda: getattr(import_module("heat_rollups.pipeline.steps.metrics.functions"), config.type),
        stateful=True,
        description=description,
        kind=config.type,
    )


def _additive(measurement: Measurement) -> dict[str, str]:
    """The columns by the names that users may give them."""
    if not isinstance(measurement, CascadeMeasurement):
        return {}
    counters = measurement.counters
    columns = [f"{name}_{part}" for name in counters for part in ("sum", "estimated")]
    columns += [gauge.count for gauge in TierColumns.of(measurement).gauges.values()] + ["reading_count"]
    aliases = {alias: f"{name}_sum" for name, counter in counters.items() for alias in (name, counter.field)}
    return aliases | {column: column for column in columns}


def _momentary(measurement: Measurement) -> dict[str, str]:
    if not isinstance(measurement, CascadeMeasurement):
        return {field: field for field in measurement.fields}
    fields = {name: gauge.field for name, gauge in measurement.gauges.items() if gauge.field}
    return fields | {field: field for field in fields.values()}
