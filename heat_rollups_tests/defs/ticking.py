"""A project's definitions on a real instance, with ticks made by hand."""

from collections import Counter

import dagster as dg
import numpy as np

from heat_rollups.defs.assemble import build_definitions
from heat_rollups_tests.fleets import steady
from heat_rollups_tests.projects import HEAT, Clock, TableSource, make_project

FIRST, LAST = "dagster/asset_partition_range_start", "dagster/asset_partition_range_end"


class Automation:
    def __init__(self, project, instance, prefix="", cursors=()):
        self.project, self.instance, self.cursors = project, instance, dict(cursors)
        self.defs = build_definitions(project, prefix=prefix)

    def sense(self, name):
        context = dg.build_sensor_context(self.instance, self.cursors.get(name), definitions=self.defs)
        tick = self.defs.resolve_sensor_def(name).evaluate_tick(context)
        self.cursors[name] = tick.cursor
        return tick

    def ranges(self, name):
        return [(request.tags[FIRST], request.tags[LAST]) for request in self.sense(name).run_requests]

    def tick(self, name, minute):
        moment = self.project.calendar.local(minute)
        context = dg.build_schedule_context(self.instance, moment, repository_def=self.defs.get_repository_def())
        return self.defs.resolve_schedule_def(name).evaluate_tick(context)

    def run(self, job, **options):
        return self.defs.resolve_job_def(job).execute_in_process(
            instance=self.instance, raise_on_error=False, **options
        )

    def repair(self, name):
        job = self.defs.resolve_sensor_def(name).job_name
        return [self.run(job, tags=request.tags).success for request in self.sense(name).run_requests]

    def colours(self, asset):
        """How many partitions the UI shows in each state."""
        definition = self.defs.resolve_asset_graph().get(dg.AssetKey(asset)).partitions_def
        keys = definition.get_partition_keys(self.project.calendar.local(self.project.clock()))
        statuses = self.instance.get_status_by_partition(dg.AssetKey(asset), keys, definition) or {}
        return Counter(status.value for status in statuses.values() if status)

    def page(self, asset, key):
        [record] = self.instance.fetch_materializations(dg.AssetRecordsFilter(dg.AssetKey(asset), [key]), 1).records
        return {name: entry.value for name, entry in record.asset_materialization.metadata.items()}

    def green(self, asset):
        return sorted(self.instance.get_materialized_partitions(dg.AssetKey(asset)))


def pulled(folder, instance, now):
    project = make_project(folder, HEAT + TableSource.CONFIG, clock=Clock(now))
    return project, TableSource(project, steady(np.arange(0, 200, 0.25))), Automation(project, instance)
