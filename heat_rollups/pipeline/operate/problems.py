"""This module lists all that is wrong with a project. `status`, the UI's checks and the alerts use this one list."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from heat_rollups.config.measurements import CascadeMeasurement
from heat_rollups.core.time.spans import ALWAYS, DAY, HOUR
from heat_rollups.core.words import and_more
from heat_rollups.errors import UserError
from heat_rollups.pipeline.billing.current import idle_rulings
from heat_rollups.pipeline.billing.holds import EVERY_METER, Hold, held_message, holds
from heat_rollups.pipeline.billing.tenancies import read_tenancies
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake.corrections import unadopted
from heat_rollups.pipeline.intake.problems import file_problems
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.operate.freshness import RUN_ALLOWANCE, freshness, trailing_incident
from heat_rollups.pipeline.operate.mishaps import Mishap, Troubles, run_incident
from heat_rollups.pipeline.operate.retention import too_late
from heat_rollups.pipeline.operate.status import Backlog, standing
from heat_rollups.pipeline.project.devices import load_devices
from heat_rollups.pipeline.project.forgotten import forgotten
from heat_rollups.pipeline.project.project import Project
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.raw import PulledRaw
from heat_rollups.pipeline.steps.scan import scan_settings
from heat_rollups.store.files import CorruptFile
from heat_rollups.store.manifest import IS_STALE

Topic = Literal["corrections", "inbox_files", "partitions", "held_meters", "runs_and_checks", "sources"]

_TIME_TO_CATCH_UP = HOUR
_SPANS_SHOWN = 5
_LONGEST_QUOTE = 400


class Problem(NamedTuple):
    incident: str  # stays the same while the problem lasts; empty if another problem is its cause
    topic: Topic
    title: str
    text: str  # what is wrong, and how to mend it
    fails: bool = True  # whether `status` exits with 1
    asset: str = ""
    may_pass: bool = False  # without anyone doing anything
    patience: int = 0  # if not 0, how long it may last before it no longer counts as about to pass
    progress: int = 0  # a figure that moves while it is passing, which renews the patience
    began: int = 0  # for a problem with many parts, when the newest of them did


class _Reviewed(NamedTuple):
    of: object  # all that it was worked out from
    holds: list[Hold]
    idle_rulings: list[str]


class ProblemFinder:
    """A finder searches for problems. One that is kept reviews the meters again only when their figures change."""

    def __init__(self, project: Pipeline) -> None:
        self._project = project
        self._reviewed: dict[str, _Reviewed] = {}

    def problems(self) -> list[Problem]:
        project, graph = self._project, self._project.graph
        found = [_partitions(step, each) for step in graph.assets() for each in standing(step).findings]
        found += [*self._bad_lines(), *self._sealed_lines()]
        for each in file_problems(project):
            found.append(Problem(f"file/{each.identity}", "inbox_files", f"{each.file} needs attention", str(each)))
        for daily in graph.of_kind(DailyStep):
            found += self._of_meters(daily)
        if forgotten(project.store).unfinished:
            text = "An erasure is under way or was cut short; if it has ended, run `heat-rollups forget` again."
            erasure = Problem("behind/erasure", "partitions", "An erasure was cut short", text)
            found.append(erasure._replace(may_pass=True, patience=_TIME_TO_CATCH_UP))
        return [*found, *self._mishaps(), *self._trailing(), *self._failed_checks()]

    def holds(self, daily: DailyStep) -> list[Hold]:
        return self._review(daily).holds

    def _bad_lines(self) -> Iterator[Problem]:
        try:
            check_devices(self._project)
            for daily in self._project.graph.of_kind(DailyStep):
                unadopted(self._project, daily.measurement)
        except UserError as error:
            text = f"{str(error).rstrip('.')}. No change to the file is in force until that is mended."
            yield Problem("corrections/bad_line", "corrections", "A correction cannot be read", text)

    def _sealed_lines(self) -> Iterator[Problem]:
        for raw in self._project.graph.of_kind(RawStep):
            for line in too_late(raw):
                text = f"`{line.kind}` of {line.key} changes nothing in sealed days. {raw.say_sealed()}"
                incident = f"corrections/sealed/{raw.measurement}"
                yield Problem(incident, "corrections", "A correction comes too late", text, fails=False)

    def _of_meters(self, daily: DailyStep) -> Iterator[Problem]:
        try:
            read_tenancies(daily)
        except UserError as error:
            text = f"{str(error).rstrip('.')}. No month can be closed until that is mended."
            yield Problem("corrections/tenancies", "corrections", "A tenancy cannot be read", text)
        _, found, idle = self._review(daily)
        for sentence in idle:
            incident = f"corrections/idle/{daily.measurement}"
            yield Problem(incident, "corrections", "A ruling changes nothing", f"{sentence}.", fails=False)
        if message := held_message(found, self._project.config.desk.address()):
            # The next readings settle most doubts within a day.
            lasting = [x.since for x in found if x.key != EVERY_METER and x.since < self._project.clock() - DAY]
            several = len(self._project.graph.of_kind(DailyStep)) > 1
            yield Problem(
                f"held/{daily.measurement}",
                "held_meters",
                "Meters cannot be invoiced",
                f"{daily.measurement}: {message}" if several else message,
                fails=False,
                may_pass=not lasting,
                began=max(lasting, default=0),
            )

    def _review(self, daily: DailyStep) -> _Reviewed:
        store, scan = self._project.store, daily.hourly.scan
        basis = (
            [(day.hash, day.stale) for day in store.partitions(daily.name)],
            store.spans(scan.name, ALWAYS, IS_STALE),
            (latest := store.last(scan.name)) and (latest.through, latest.carry_hash),
            scan.corrections(),
        )
        if daily.name not in self._reviewed or self._reviewed[daily.name].of != basis:
            try:
                self._reviewed[daily.name] = _Reviewed(basis, holds(daily), idle_rulings(daily))
            except CorruptFile:  # reading it has marked its partitions, so they are listed as stale
                return self._reviewed.get(daily.name, _Reviewed(None, [], []))
        return self._reviewed[daily.name]

    def _trailing(self) -> Iterator[Problem]:
        """Yield a problem for each tier that trails. One that is catching up may pass while it makes progress."""
        graph, store = self._project.graph, self._project.store
        for raw in graph.of_kind(PulledRaw):
            tier = graph.tiers(raw.measurement)[0]
            state = freshness(raw, tier)
            if state.problem:
                problem = Problem(
                    trailing_incident(raw), "sources", f"{tier.name} does not keep up", state.problem, False
                )
                built = sum(span.end - span.start for step in (raw, tier) for span in store.spans(step.name))
                yield (
                    problem._replace(may_pass=True, patience=RUN_ALLOWANCE, progress=built) if state.behind else problem
                )

    def _mishaps(self) -> Iterator[Problem]:
        for incident, mishap in self._project.store.every(Mishap).items():
            if mishap.counts_from <= self._project.clock():
                text = f"{mishap.title}: {mishap.text}".partition("\n")[0][:_LONGEST_QUOTE]
                topic: Topic = "sources" if mishap.of_source else "runs_and_checks"
                yield Problem(incident, topic, mishap.title, text, fails=mishap.of_source)

    def _failed_checks(self) -> Iterator[Problem]:
        for step in self._project.graph.assets():
            for check, troubles in self._project.store.every(Troubles, step.name).items():
                title, latest = f"The check {check} of {step.name} failed", ": ".join(max(troubles.by_day.items()))
                yield Problem(f"check/{step.name}/{check}", "runs_and_checks", title, f"{title}: {latest}", fails=False)


def check_devices(project: Project) -> None:
    """Raise a `UserError` if the steps could not be made from devices.csv as it is now."""
    devices = load_devices(project.root, project.config.key_columns)
    for name, config in project.config.measurements.items():
        if isinstance(config, CascadeMeasurement):
            scan_settings(config, devices[name])
            devices[name].read_every()


def _partitions(step: Step, backlog: Backlog) -> Problem:
    state, spans, why, behind = backlog
    shown = ", ".join(map(step.project.show_span, spans[:_SPANS_SHOWN])) + and_more(spans, _SPANS_SHOWN)
    problem = Problem("", "partitions", f"{step.name} is {state}", f"{state}: {shown}: {why}", behind, step.name)
    if state == "failing":
        return problem._replace(incident=run_incident(step.name))
    if state == "outdated":
        return problem._replace(incident=f"outdated/{step.measurement}")
    waits_for_another = state == "waiting" and step.inputs
    return problem._replace(
        incident="" if waits_for_another else f"behind/{step.measurement}", may_pass=True, patience=_TIME_TO_CATCH_UP
    )
