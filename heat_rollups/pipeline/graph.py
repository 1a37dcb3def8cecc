"""This module makes a project's steps from its configuration."""

from collections.abc import Collection
from functools import cached_property, partial
from typing import TypeVar

from heat_rollups.config.measurements import CascadeMeasurement
from heat_rollups.config.publishing import Targets
from heat_rollups.errors import UserError
from heat_rollups.pipeline.billing.months import InvoicesStep, MonthlyStep
from heat_rollups.pipeline.engine.step import Dependants, Step
from heat_rollups.pipeline.project.project import Project
from heat_rollups.pipeline.steps.cascade import DailyStep, HourlyStep
from heat_rollups.pipeline.steps.estimates import value_estimates
from heat_rollups.pipeline.steps.load import LoadStep
from heat_rollups.pipeline.steps.metrics.assemble import metric_steps
from heat_rollups.pipeline.steps.raw import PulledRaw, PushedRaw
from heat_rollups.pipeline.steps.scan import ScanStep
from heat_rollups.pipeline.steps.windows import WindowsStep

Kind = TypeVar("Kind", bound=Step)


class Graph:
    def __init__(self, project: Project) -> None:
        self._project = project
        self.devices = project.devices
        self.steps: dict[str, Step] = {}  # inputs come before their dependants
        self._tiers: dict[str, list[Step]] = {}
        weather = project.config.weather.measurement if project.config.weather else ""
        for name, config in sorted(project.config.measurements.items(), key=lambda each: each[0] != weather):
            raw = self._add((PulledRaw if config.source else PushedRaw)(project, name))
            if isinstance(config, CascadeMeasurement):
                load = self._add(LoadStep(self._add(ScanStep(raw, config, self.devices[name])), config))
                hourly = self._add(HourlyStep(load, config), config.publish.get("hourly"))
                daily = self._add(DailyStep(hourly, config), config.publish.get("daily"))
                raw.dependants_chores[f"estimates of {name}"] = partial(value_estimates, raw, daily)
                self._tiers[name] = [hourly, daily]
            else:
                self._tiers[name] = [self._add(WindowsStep(raw, config), config.publish)]
        for load in self.of_kind(LoadStep, weather):
            load.under_its_weather = self.of_kind(LoadStep)
        for step, targets in metric_steps(project, self.steps, self.devices):
            self._add(step, targets)
        for daily in (daily for daily in self.of_kind(DailyStep) if daily.tier.counters):
            self._add(MonthlyStep(daily), daily.config.publish.get("monthly"))
            if targets := daily.config.publish.get("invoices"):
                self._add(InvoicesStep(daily), targets)

    def assets(self, measurement: str | None = None) -> list[Step]:
        """Return the steps that users see, which are all but the internal ones."""
        return [step for step in self.of_kind(Step, measurement) if not step.internal]

    def affected_by(self, changed: Collection[Step]) -> list[Step]:
        """Return the assets that a change to these steps can make stale. The weather bears on every measurement."""
        weather = self._project.config.weather
        if weather and any(step.measurement == weather.measurement for step in changed):
            changed = [step for step in self.assets() if not step.inputs]
        return [step for step in self.assets() if set(changed) & set(step.ancestors())]

    def tiers(self, measurement: str) -> list[Step]:
        """Return the steps that roll up a measurement's readings: its hours and then its days, or its windows."""
        return self._tiers[measurement]

    def of_kind(self, kind: type[Kind], measurement: str | None = None) -> list[Kind]:
        steps = (step for step in self.steps.values() if measurement in (None, step.measurement))
        return [step for step in steps if isinstance(step, kind)]

    def only(self, kind: type[Kind], measurement: str | None = None) -> Kind:
        """Return the one step of a kind. Where several measurements have one, the user must name the measurement.

        Hours and days mean those of the one measurement with counters, if there is just one.
        """
        found = self.of_kind(kind, measurement)
        found = [step for step in found if isinstance(step, HourlyStep | DailyStep) and step.tier.counters] or found
        if len(found) == 1:
            return found[0]
        choices = ", ".join(step.measurement for step in self.of_kind(kind))
        if not choices:
            raise UserError("no measurement in this project has `counters` or `gauges`, so it has no hours and days")
        problem = f"there is no such measurement as `{measurement}`" if measurement else "several measurements fit"
        raise UserError(f"{problem}; choose with --measurement among {choices}")

    def is_derived(self, name: str) -> bool:
        """Return whether what is stored under this name is built from inputs. Raw, logs and closed months are not."""
        if name in self.steps:
            return bool(self.steps[name].inputs)
        # A step that is out of the graph just now is still on record with its inputs.
        return any(name in dependants.names for dependants in self._project.store.every(Dependants).values())

    def _add(self, step: Kind, targets: Targets | None = None) -> Kind:
        if step.name in self.steps:
            raise UserError(f"two assets would be named `{step.name}`; rename a measurement or a metric")
        self.steps[step.name] = step
        if targets and targets.influxdb:
            from heat_rollups.pipeline.steps.publishing.influxdb import PublishStep

            self._add(PublishStep(step, targets.influxdb, targets.device_columns))
        if targets and targets.folder:
            from heat_rollups.pipeline.steps.publishing.folder import FolderStep

            files = FolderStep(step, targets.folder, targets.device_columns)
            files.require_own_place(self.of_kind(FolderStep))
            self._add(files)
        return step


class Pipeline(Project):
    """A pipeline is a project together with its steps. The packages below this module know only the project."""

    @cached_property
    def graph(self) -> Graph:
        return Graph(self)
