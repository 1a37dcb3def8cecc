"""This module turns a hold's answers into a clerk's choices, each with what it bills and what it asks for."""

from collections.abc import Sequence
from math import isnan
from typing import NamedTuple

from heat_rollups.desk.desk import Desk
from heat_rollups.desk.forms import WebForm, version_of
from heat_rollups.errors import UserError
from heat_rollups.pipeline.billing.answers import Answer, Answers, Cells
from heat_rollups.pipeline.billing.holds import GAP_CAUSES, Hold
from heat_rollups.pipeline.billing.wording import exact_time, plain_number
from heat_rollups.report import labels

_CAN_RETIRE = ("silent", "no_value", "unusable", "never_reported")
_SIDES = {"old_close": "Old meter's last register", "new_open": "New meter's first register"}


class Field(NamedTuple):
    name: str
    label: str
    type: str = "text"


class Choice(NamedTuple):
    """A choice without fields is made with one click, and can be made for several holds together."""

    kind: str  # of the answer, or "retire"
    says: str
    bills: str
    rows: Sequence[Cells]
    fields: Sequence[Field] = ()

    @property
    def name(self) -> str:
        return f"{self.kind}-typed" if self.fields else self.kind


class HoldChoices:
    def __init__(self, desk: Desk, found: Sequence[Hold]) -> None:
        self._desk, self._daily, self._answers = desk, desk.daily, Answers(desk.daily, found, desk.caseload.survey)
        self._counters = desk.daily.tier.counters

    def to(self, hold: Hold) -> list[Choice]:
        found = [choice for answer in self._answers.to(hold) if answer.line for choice in self._from(hold, answer)]
        if _can_retire(hold):
            last = exact_time(self._desk.project, hold.since)
            row = {"key": hold.key, "active_to": last}
            found.append(Choice("retire", "The meter is out of service", f"Bills nothing after {last}", [row]))
        return found

    def advice(self, hold: Hold) -> list[str]:
        """Return the answers that are not given at the desk."""
        others = [answer.meaning for answer in self._answers.to(hold) if not answer.line]
        return [meaning for meaning in others if not (_can_retire(hold) and "`active_to`" in meaning)]

    def version(self, hold: Hold) -> str:
        """Return a hash of a hold and its choices, without the model's quantities, which any answer moves a little."""
        return version_of(hold[:4], [(choice.name, choice.rows) for choice in self.to(hold)])

    def filled(self, hold: Hold, choice: Choice, form: WebForm) -> tuple[list[Cells], str]:
        """Return the choice's rows with what the clerk has typed, and the answer in words."""
        if not choice.fields:
            return list(choice.rows), f"{choice.says}. {choice.bills}"
        numbers = {each.name: form.number(each.name) for each in choice.fields if each.type == "text"}
        typed = {name: plain_number(number) for name, number in numbers.items() if number is not None}
        if not typed:
            raise UserError("Fill in a figure first.")
        told = "; ".join(f"{each.label}: {typed[each.name]}" for each in choice.fields if each.name in typed)
        rows = self._estimates(hold, choice, typed) if choice.kind == "estimate" else self._swaps(choice, typed, form)
        return rows, f"{choice.says}. {told}"

    def _from(self, hold: Hold, answer: Answer) -> list[Choice]:
        rows, says = list(answer.rows), labels.sentence(answer.meaning)
        if answer.kind == "estimate":
            return self._about_an_estimate(hold, answer, rows)
        if answer.kind == "swap":
            return self._about_a_swap(hold, rows)
        bills = {
            "real": "Bills that quantity for the step",
            "scale": "Bills what the register counts, converted",
            "accept": "Bills what the readings show, and no more",
        }
        if rows[0]["kind"] == "real" and "until" not in rows[0] and hold.event and hold.event["kind"] == "glitch":
            bills["real"] = "Bills the rise between the readings on either side"
        return [Choice(answer.kind, says, bills[answer.kind], rows)]

    def _about_an_estimate(self, hold: Hold, answer: Answer, rows: list[Cells]) -> list[Choice]:
        project = self._desk.project
        is_whole_days = hold.span == project.calendar.cover("day", hold.span)
        time = project.show_span(hold.span) if is_whole_days else f"{rows[0]['time']} to {rows[-1]['until']}"
        fields = [Field(f"value-{name}", self._label(labels.words(name), name)) for name in self._troubled(hold)]
        typed = Choice("estimate", "Another quantity is agreed", f"Bills what you enter, for {time}", rows, fields)
        if isnan(answer.quantity):
            return [typed._replace(says="A quantity is agreed")]
        bills = f"Bills about {self._desk.amount(hold.counter, answer.quantity)} as an estimate, for {time}"
        return [Choice("estimate", "Use what the meter is expected to have used", bills, rows), typed]

    def _about_a_swap(self, hold: Hold, rows: list[Cells]) -> list[Choice]:
        sides = [side for side in _SIDES if side in rows[0]]
        fields = [
            Field(f"{side}-{name}", self._label(_SIDES[side], name))
            for name in self._counters
            for side in sides or _SIDES
        ]
        if sides:
            says = f"I know when it was {GAP_CAUSES[sides[0]].replace('_', ' ')}, and its register then"
            bills = "Bills what lies between that register and the nearest reading"
            return [Choice("swap", says, bills, rows, [Field("time", "When", "datetime-local"), *fields])]
        bills = "Bills what the old meter counted to its end, and the new one from its start"
        after = ". All that it counts at its new pace is billed" * (hold.cause == "pace")
        return [
            Choice("swap", "The meter was changed", f"Bills nothing for the step{after}", rows),
            Choice("swap", "The meter was changed, and I have the fitter's registers", bills + after, rows, fields),
        ]

    def _estimates(self, hold: Hold, choice: Choice, typed: Cells) -> list[Cells]:
        """Return the `estimate` rows for the typed quantities. A counter that is given none gets the model's."""
        whole = {"time": choice.rows[0]["time"], "until": choice.rows[-1]["until"]}
        parts = [{"time": time, "until": until} for time, until in {(x["time"], x["until"]): 0 for x in choice.rows}]
        rows: list[Cells] = []
        for name in self._troubled(hold):
            own = {"key": hold.key, "kind": "estimate", "field": name if self._counters[1:] else ""}
            value = typed.get(f"value-{name}")
            rows += [own | whole | {"value": value}] if value else [own | part for part in parts]
        return rows

    def _swaps(self, choice: Choice, typed: Cells, form: WebForm) -> list[Cells]:
        """Return the `swap` rows. The first has the first counter's registers, but names none, so that it swaps all."""
        swap = {name: cell for name, cell in choice.rows[0].items() if name not in _SIDES}
        if choice.fields[0].name == "time":
            swap["time"] = exact_time(self._desk.project, form.instant("time", self._desk.project.calendar))
        first, *others = (
            {side: typed[f"{side}-{name}"] for side in _SIDES if f"{side}-{name}" in typed} for name in self._counters
        )
        named = zip(self._counters[1:], others, strict=True)
        return [swap | first, *(swap | registers | {"field": name} for name, registers in named if registers)]

    def _troubled(self, hold: Hold) -> Sequence[str]:
        return [hold.counter, *hold.other_counters] if hold.counter else self._counters

    def _label(self, label: str, counter: str) -> str:
        return labels.with_unit(label, labels.unit(self._daily, counter) or counter)


def _can_retire(hold: Hold) -> bool:
    return hold.ongoing and hold.cause in _CAN_RETIRE
