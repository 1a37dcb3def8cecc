"""This module offers the answers that can release a hold, as lines that fit the project's corrections.csv."""

from collections.abc import Iterator, Sequence
from math import isclose, isnan, nan
from typing import Any, NamedTuple

import numpy as np

from heat_rollups.config.project import CONFIG_FILE
from heat_rollups.core.arrays.lines import Lines
from heat_rollups.core.counters.units import SURE_LEEWAY, unit_factor
from heat_rollups.core.readings.corrections import scale_at
from heat_rollups.core.time.spans import DAY, MINUTE, SECOND, Span, join_spans
from heat_rollups.core.units import UNITS, convertible, factor
from heat_rollups.pipeline.billing.holds import GAP_CAUSES, REPEATING, Hold
from heat_rollups.pipeline.billing.line_form import read_line_form
from heat_rollups.pipeline.billing.wording import amount, exact_time, plain_number
from heat_rollups.pipeline.intake.correction_files import ALL_COUNTERS
from heat_rollups.pipeline.project.devices import DEVICES_FILE
from heat_rollups.pipeline.project.project import CORRECTIONS_FILE
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.events import LASTING
from heat_rollups.pipeline.steps.survey import Survey, survey_of

RULINGS = ("real", "swap", "scale", "estimate", "accept")
PLACEHOLDER = "QUANTITY"
_WITHOUT_VALUES = ("silent", "no_value", "never_reported", "not_begun", "unusable")
_GAP_SIDES = {cause: side for side, cause in GAP_CAUSES.items()}
_ACCEPTED = {
    "shortfall": "that little was really used up to now",
    "missing": "nothing was used in the missing intervals",
    "overlap": "it is right to count each instant once",
    "excess": "these values are right",
}
_UNIT_LEEWAY = 0.12  # a share of the register, which allows for what the meter used during the step
_SMALL_FACTOR = 100


Cells = dict[str, str]  # by column of corrections.csv, with the meter's under "key"


class Answer(NamedTuple):
    kind: str  # one of RULINGS, or "other" for what is not done in corrections.csv
    meaning: str
    line: str = ""  # several lines, where the answer covers several times or counters
    quantity: float = nan  # the model's value for an estimate, in the unit of the hold's counter
    rows: Sequence[Cells] = ()  # the cells of its lines

    @property
    def label(self) -> str:
        return f"If {self.meaning}:" if self.line else f"Or {self.meaning}."


class Answers:
    """This class works out the possible answers to a daily tier's holds."""

    def __init__(self, daily: DailyStep, found: Sequence[Hold], survey: Survey | None = None) -> None:
        """`found` are the holds that will be asked about. All lines have the columns that any of those needs."""
        self._project, self._counters = daily.project, daily.config.counters
        self._form = read_line_form(daily.project, daily.key_column, with_field=len(self._counters) > 1)
        if any(hold.cause in _GAP_SIDES for hold in found):
            self._form = self._form.with_columns(list(GAP_CAUSES))
        self._corrections = daily.hourly.scan.corrections()
        self._modelled: dict[tuple[str, str, int], float] = {}
        survey = survey or survey_of(daily)
        for counter in self._counters:
            own = [hold for hold in found if hold.counter == counter]
            times = [(place, span) for place, hold in enumerate(own) for span in self._estimated_times(hold)]
            used = survey.expected(Lines.listed((own[place].key, *span) for place, span in times), counter)
            totals = np.bincount(np.array([place for place, _ in times], int), used, len(own)).tolist()
            self._modelled |= {(x.key, counter, x.since): total for x, total in zip(own, totals, strict=True)}

    def preparation(self) -> tuple[str, str] | None:
        """Return what must be done to corrections.csv before the lines fit it, and the header to use, or None."""
        if self._form.is_complete:
            return None
        if self._form.exists:
            return f"Replace the header of {CORRECTIONS_FILE} with this line", self._form.header()
        return f"Make a file {CORRECTIONS_FILE} that starts with this line", self._form.header()

    def to(self, hold: Hold) -> list[Answer]:
        """Return the possible answers to a hold. There are none where its reason itself says what to run."""
        if hold.cause in _GAP_SIDES:
            return list(self._about_the_gap(hold, _GAP_SIDES[hold.cause]))
        if hold.cause in _WITHOUT_VALUES:
            return [self._estimate(hold), *self._about_the_meter(hold)]
        if hold.cause in ("shortfall", "missing"):
            return [self._accept(hold), self._estimate(hold), *self._about_the_meter(hold)]
        if hold.event is None:
            return []
        return [*self._about_the_event(hold, hold.event), *self._about_the_meter(hold)]

    def _about_the_event(self, hold: Hold, event: dict[str, Any]) -> Iterator[Answer]:
        if hold.cause in REPEATING:
            yield self._accept(hold)
            if hold.cause == "excess":
                yield self._estimate(hold)
            return
        if event["kind"] == "glitch":
            yield self._answer(hold, "real", "the ignored readings were wrong, and no use is missing", event["until"])
        elif hold.cause != "registers":
            yield from self._about_the_new_level(hold, event)
        yield self._estimate(hold)

    def _about_the_new_level(self, hold: Hold, event: dict[str, Any]) -> Iterator[Answer]:
        lasts = event["kind"] in LASTING
        time, level = (event["time"], event["after"]) if lasts else (event["until"], event["close"])
        # A ruling passes over stray readings, so it fits here only a last reading, which may not be a stray.
        if hold.cause == "off_track" and not (event["readings"] == 1 and level > 0):
            return
        yield from self._scale(hold, time, event["before"], level)
        yield self._answer(hold, "swap", "the meter was changed, so the step counts nothing", time)
        if hold.cause != "pace" and level > event["before"]:
            used = amount(level - event["before"], self._unit(hold), 6)
            yield self._answer(hold, "real", f"the whole step of {used} was used", time)
        elif event["kind"] == "reset":
            used = amount(event["counted"], self._unit(hold), 6)
            yield self._answer(hold, "real", f"the register was reset, and has counted {used} since", time)

    def _scale(self, hold: Hold, time: int, before: float, after: float) -> Iterator[Answer]:
        """Yield a `scale` answer if the unit seems changed. Without a new pace, a small factor must fit closely."""
        times = unit_factor(before, after, _UNIT_LEEWAY)
        if times is None:
            return
        is_telling = hold.cause == "pace" or max(times, 1 / times) > _SMALL_FACTOR
        if not (is_telling or unit_factor(before, after, SURE_LEEWAY)):
            return
        field, unit = self._counters[hold.counter].field, self._unit(hold)
        scale = scale_at(self._corrections, hold.key, field, time) / times
        named = (name for name in UNITS if convertible(name, unit) and isclose(factor(name, unit), scale))
        if name := next(named, None):
            yield self._answer(hold, "scale", f"the register counts in {name} from then on", time, value=name)
        else:
            meaning = f"the register must be multiplied by {scale:g} from then on"
            yield self._answer(hold, "scale", meaning, time, value=f"{scale:g}")

    def _estimate(self, hold: Hold) -> Answer:
        """Return an `estimate` answer. Its lines leave the value to the model, or ask for one if the model has none."""
        quantity = self._modelled.get((hold.key, hold.counter, hold.since), nan)
        times, more = self._estimated_times(hold), {}
        meaning = f"the expected use, about {amount(quantity, self._unit(hold), 3)}, is agreed for these hours"
        if isnan(quantity):
            times, more = [Span(times[0].start, times[-1].end)], {"value": PLACEHOLDER}
            meaning = f"a quantity is agreed for these hours; write it in place of {PLACEHOLDER}"
        ranges = ((start, exact_time(self._project, end)) for start, end in times)
        rows = [row for start, until in ranges for row in self._rows(hold, "estimate", start, until=until, **more)]
        return self._written("estimate", meaning, rows, quantity)

    def _estimated_times(self, hold: Hold) -> list[Span]:
        """Return the whole hours that an estimate for a hold covers. Times up to a day apart are joined."""
        hours = (self._project.calendar.cover("hour", span) for span in hold.spans)
        return [Span(start, end - DAY) for start, end in join_spans(Span(start, end + DAY) for start, end in hours)]

    def _accept(self, hold: Hold) -> Answer:
        """Return the answer that accepts the readings of a hold as they are."""
        # The range starts just after `since`, or it would rule on the step before that reading too.
        start = min(
            hold.since + MINUTE - hold.since % MINUTE, self._project.calendar.ceil("hour", hold.since + 1) - SECOND
        )
        start = start if hold.since < start < hold.until else hold.since
        # A range includes its end, and the day after a shortfall must stay outside it.
        end = hold.until - MINUTE if hold.cause == "shortfall" else hold.until
        rows = self._rows(hold, "real", start, until=exact_time(self._project, end))
        meaning = _ACCEPTED.get(hold.cause, "the register is right in these hours, and each rise counts in full")
        return self._written("accept", meaning, rows)

    def _about_the_gap(self, hold: Hold, side: str) -> Iterator[Answer]:
        def swap(time: str, register: str) -> list[Cells]:
            return [{"key": hold.key, "kind": "swap", "time": time, side: register}]

        # Just inside the gap, since a swap at a reading would rule on the step before it.
        inside = min(MINUTE, (hold.until - hold.since) // 2)
        done, unused, time = (
            ("taken out", "after its last reading", hold.since + inside)
            if side == "old_close"
            else ("fitted", "before its first reading", hold.until - inside)
        )
        meaning = f"you know when it was {done}, and its register then; write them in place of TIME and REGISTER"
        yield self._written("swap", meaning, swap("TIME", "REGISTER"))
        as_read = swap(exact_time(self._project, time), plain_number(hold.register))
        yield self._written("accept", f"it counted nothing {unused}", as_read)

    def _about_the_meter(self, hold: Hold) -> Iterator[Answer]:
        if hold.cause == "never_reported":
            yield Answer("other", f"it is not in service yet: give it an `active_from` in {DEVICES_FILE}")
        elif hold.cause == "not_begun":
            yield Answer("other", f"it came into service later: mend its `active_from` in {DEVICES_FILE}")
        elif hold.cause in _WITHOUT_VALUES and hold.ongoing:
            last = exact_time(self._project, hold.since)
            by_hand = ", or `read_every` if it is read by hand" * (hold.cause == "silent")
            yield Answer("other", f"it is out of service: set its `active_to` to {last} in {DEVICES_FILE}{by_hand}")
        elif hold.cause == "rollover":
            where = f"for this meter in {DEVICES_FILE}, or for all in {CONFIG_FILE}"
            yield Answer("other", f"the register wraps: set `rollover` {where}, and run `heat-rollups backfill`")
        elif hold.cause == "registers":
            yield Answer("other", "`time`, `old_close` or `new_open` is mistyped in the swap's line: mend it")
        elif hold.cause in ("too_new", "off_track") and hold.ongoing:
            yield Answer("other", "wait, since further readings may settle it")

    def _answer(self, hold: Hold, kind: str, meaning: str, time: int, **more: str) -> Answer:
        return self._written(kind, meaning, self._rows(hold, kind, time, **more))

    def _written(self, kind: str, meaning: str, rows: Sequence[Cells], quantity: float = nan) -> Answer:
        return Answer(kind, meaning, "\n".join(map(self._form.line, rows)), quantity, rows)

    def _rows(self, hold: Hold, kind: str, time: int, **more: str) -> list[Cells]:
        cells = {"key": hold.key, "kind": kind, "time": exact_time(self._project, time), **more}
        # A new meter changes all its registers, so a swap names no counter.
        if len(self._counters) < 2 or kind == "swap":
            return [cells]
        counters = [hold.counter, *(() if "value" in more else hold.other_counters)]
        fields = [ALL_COUNTERS] if len(counters) == len(self._counters) else counters
        return [cells | {"field": field} for field in fields]

    def _unit(self, hold: Hold) -> str:
        return self._counters[hold.counter or next(iter(self._counters))].unit
