"""The steps of a project's metrics. A faulty metric becomes a step that only fails, so it stops no other."""

import re
from collections.abc import Iterator, Mapping
from functools import partial

from heat_rollups.config.project import CONFIG_FILE
from heat_rollups.config.publishing import Targets
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.batch import Batch, Output
from heat_rollups.pipeline.engine.computed import ComputedStep
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.project.devices import Devices
from heat_rollups.pipeline.project.project import Project
from heat_rollups.pipeline.steps.metrics.built_in import define_built_in
from heat_rollups.pipeline.steps.metrics.discover import Found, find_metrics
from heat_rollups.pipeline.steps.metrics.step import MetricStep, StatefulMetricStep

_EXPORTED = ("hourly", "daily", "monthly", "events", "restatements")


class FaultyMetric(ComputedStep):
    """The stand-in has a name of its own, so that what the metric has built stays until the fault is mended."""

    grain = "day"

    def __init__(self, name: str, problem: str, raw: Step) -> None:
        super().__init__(raw.project, name, measurement=raw.measurement, description=problem, inputs=[raw])

    def compute(self, batch: Batch) -> Output:
        raise UserError(self.description)


def metric_steps(
    project: Project, steps: Mapping[str, Step], devices: Mapping[str, Devices]
) -> Iterator[tuple[Step, Targets | None]]:
    """Each metric's step, and where it is published. The caller adds each to `steps` before it takes the next."""
    config = project.config
    sources = {
        f"{step.measurement}.{step.name.rpartition('_')[2]}": step
        for step in steps.values()
        if step.columns and not step.internal
    }
    built_in = [
        Found(name, f"metric `{name}` ({CONFIG_FILE})", partial(define_built_in, table, config.measurements))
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
