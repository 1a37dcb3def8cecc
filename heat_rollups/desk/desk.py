"""This module keeps the project open for the desk, and remembers results between requests.

In a large fleet it takes seconds to put an answer in force. A thread does that, while the clerk goes on through the
holds as they were last worked out, less those of the meters that have been ruled on since.
"""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from heat_rollups.core.readings.corrections import Correction
from heat_rollups.core.time.spans import Span
from heat_rollups.desk.forms import WebForm, address
from heat_rollups.desk.journal import Journal
from heat_rollups.errors import UserError
from heat_rollups.pipeline.billing.closing import parse_month
from heat_rollups.pipeline.billing.current import make_current
from heat_rollups.pipeline.billing.holds import EVERY_METER, Hold, holds
from heat_rollups.pipeline.billing.tenancies import Tenancies, read_tenancies
from heat_rollups.pipeline.billing.tiers import built_span
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake.correction_files import read_corrections
from heat_rollups.pipeline.intake.corrections import adopted_corrections
from heat_rollups.pipeline.project.devices import load_devices_as_text
from heat_rollups.pipeline.project.project import CORRECTIONS_FILE, TENANCIES_FILE
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.closed_months import Ledger, month_name
from heat_rollups.pipeline.steps.survey import Survey, survey_of
from heat_rollups.report import labels

PATIENCE_S = 1.0  # how long a request waits for the answers to be in force
Result = TypeVar("Result")


class Caseload(NamedTuple):
    """A caseload is the holds of single meters in all months, with what they were worked out from."""

    rulings: set[Correction]
    holds: list[Hold]
    survey: Survey


class Desk:
    _latest: Caseload

    def __init__(self, project: Pipeline, measurement: str | None = None) -> None:
        self._measurement = measurement
        self._remembered: dict[object, Any] = {}
        self._basis: object = None
        self._worker = ThreadPoolExecutor(1)
        self._work: Future[None] | None = None
        self._open(project)

    def refresh(self) -> None:
        """Take notice of files that have been saved, and of what other programs have stored."""
        if _versions(self.project.defining_files()) != self._defined_by:
            self._open(Pipeline.open(self.project.root, self.project.clock))
        files = [self.project.root / name for name in (CORRECTIONS_FILE, TENANCIES_FILE)]
        hour = self.project.calendar.floor("hour", self.project.clock())
        basis = self._defined_by, _versions(files), self.project.store.revision(), hour
        if basis != self._basis:
            self._basis, self._remembered = None if self._work else basis, {}

    def put_in_force(self) -> None:
        self.settle()
        make_current(self.daily)
        self.refresh()

    def begin_putting_in_force(self) -> None:
        def work(daily: DailyStep) -> None:
            rulings = set(read_corrections(daily.project)[daily.measurement])
            make_current(daily)
            self._look(daily, rulings)

        self.refresh()
        self._work, self._basis = self._worker.submit(work, self.daily), None

    def settle(self, patience_s: float | None = None) -> bool:
        """Wait up to `patience_s` for the answers to be in force, and return whether they are. A failure is raised."""
        if (work := self._work) and wait([work], patience_s).done:
            self._work = None
            work.result()
        self.refresh()
        return not self._work

    def remember(self, name: object, work: Callable[[], Result]) -> Result:
        """Return what `work` gives, which is asked again only when the project has changed."""
        if name not in self._remembered:
            self._remembered[name] = work()
        return self._remembered[name]

    @property
    def journal(self) -> Journal:
        return Journal(self.daily)

    @property
    def tenancies(self) -> Tenancies | None:
        return self.remember("tenancies", lambda: read_tenancies(self.daily))

    @property
    def caseload(self) -> Caseload:
        def look() -> Caseload:
            if not self._work:
                return self._look(self.daily, set(adopted_corrections(self.project.store, self.daily.measurement)))
            then = self._latest
            ruled = {each.key for each in then.rulings ^ set(read_corrections(self.project)[self.daily.measurement])}
            return then._replace(holds=[hold for hold in then.holds if hold.key not in ruled])

        return self.remember("caseload", look)

    def holds(self, month: Span) -> list[Hold]:
        """Return the holds that bear on a month, the largest stake first."""
        return [hold for hold in self.caseload.holds if any(not span.clip(month).empty for span in hold.spans)]

    def month(self, form: WebForm) -> Span:
        """Return the month that is asked for, or else the one that is to be closed next."""
        if form["month"]:
            return parse_month(self.project, form["month"])
        calendar, built = self.project.calendar, built_span(self.daily)
        if closed := Ledger(self.project.store, self.daily).closed:
            inside = max(closed).end
        elif built.empty:
            inside = self.project.clock()
        else:
            inside = max(calendar.floor("month", built.end) - 1, built.start)
        return calendar.cover("month", Span(inside, inside + 1))

    def month_address(self, month: Span, path: str = "/", **fields: object) -> str:
        return address(path, month=month_name(self.daily, month), **fields)

    def attributes(self, key: str) -> dict[str, str]:
        """Return the meter's own cells of devices.csv, by their labels."""
        row = self._device_rows.get(key)
        cells = {} if row is None else {name: self.devices.table[name][row].as_py() for name in self.described_by}
        return {labels.words(name): cell for name, cell in cells.items() if cell}

    def amount(self, counter: str, number: float, sign: str = "") -> str:
        return labels.amount(self.daily, counter or self.daily.tier.counters[0], number, sign)

    def _look(self, daily: DailyStep, rulings: set[Correction]) -> Caseload:
        self._latest = Caseload(rulings, [hold for hold in holds(daily) if hold.key != EVERY_METER], survey_of(daily))
        return self._latest

    def _open(self, project: Pipeline) -> None:
        defined_by, daily = _versions(project.defining_files()), project.graph.only(DailyStep, self._measurement)
        if not daily.tier.counters:
            raise UserError(f"`{daily.measurement}` has no counters, so there is nothing to invoice at a desk")
        self.devices = devices = load_devices_as_text(project.root, daily.measurement, daily.key_column)
        self.described_by = [x for x in devices.attributes() if devices.table[x].to_pylist() != devices.keys]
        self._device_rows = {key: row for row, key in enumerate(devices.keys)}
        self.project, self.daily, self._defined_by = project, daily, defined_by


def _versions(paths: list[Path]) -> object:
    return [(path, found.st_mtime_ns, found.st_size) for path in paths if path.is_file() and (found := path.stat())]
