"""This module makes the metrics' steps. A faulty metric becomes a step that only fails, so it stops no other."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from importlib import import_module

from heat_rollups.config.measurements import CascadeMeasurement, Measurement
from heat_rollups.config.metrics import ExponentialFilter, RunningTotal
from heat_rollups.config.project import CONFIG_FILE
from heat_rollups.config.publishing import Targets
from heat_rollups.core.tiers.columns import TierColumns
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.computed import Batch, ComputedStep, Output
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.project.devices import Devices
from heat_rollups.pipeline.project.project import Project
from heat_rollups.pipeline.steps.metrics.declare import Definition, declare
from heat_rollups.pipeline.steps.metrics.discover import Found, find_metrics
from heat_rollups.pipeline.steps.metrics.step import MetricStep, StatefulMetricStep

_EXPORTED = ("hourly", "daily", "monthly", "events", "restatements")


class FaultyMetric(ComputedStep):
    """This step stands in for a faulty metric, under another name, so that what the metric has built stays."""

    grain = "day"

    def __init__(self, name: str, problem: str, raw: Step) -> None:
        super().__init__(raw.project, name, measurement=raw.measurement, description=problem, inputs=[raw])

    def compute(self, batch: Batch) -> Output:
        raise UserError(self.description)


def metric_steps(
    project: Project, steps: Mapping[str, Step], devices: Mapping[str, Devices]
) -> Iterator[tuple[Step, Targets | None]]:
    """Yield each metric's step and its targets. The caller must add each to `steps` before it takes the next."""
    config = project.config
    sources = {
        f"{step.measurement}.{step.name.rpartition('_')[2]}": step
        for step in steps.values()
        if step.columns and not step.internal
    }
    built_in = [
        Found(name, f"metric `{name}` ({CONFIG_FILE})", partial(_define_built_in, table, config.measurements))
        for name, table in config.metrics.items()
    ]
    for name, place, define in [*built_in, *find_metrics(project.root)]:
        measurement = next(iter(config.measurements))
        try:
            definition = define()
            declared = definition.declaration
            if declared.of not in sources:
                raise UserError(f'`of` is "{declared.of}"; choose among {", ".join(sources)}')
            measurement = sources[declared.of].measurement
            if not re.fullmatch(r"[A-Za-z]\w{0,63}", name, re.ASCII):
                raise UserError("a metric's name is a letter from a to z, then such letters, digits and _")
            if {name, f"{name}_published", f"{name}_files"} & {*steps, *config.measurements, *_EXPORTED}:
                raise UserError("something else in the project has that name; rename the metric")
            if declared.publish and declared.publish.influxdb and not config.influxdb:
                raise UserError(f"`publish` needs an [influxdb] table with its `url` in {CONFIG_FILE}")
            kind = StatefulMetricStep if definition.stateful else MetricStep
            yield kind(name, place, definition, sources[declared.of], devices[measurement]), declared.publish
        except UserError as error:
            label = "faulty_" + re.sub(r"\W", "_", name, flags=re.ASCII)
            while label in steps:
                label += "_"
            yield FaultyMetric(label, f"{place}: {error}", steps[f"{measurement}_raw"]), None


def _define_built_in(config: RunningTotal | ExponentialFilter, measurements: Mapping[str, Measurement]) -> Definition:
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
    """Return the daily columns that add up, by each name that users may give them."""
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
