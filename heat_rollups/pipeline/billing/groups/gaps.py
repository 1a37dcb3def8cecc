"""For the review: the gaps at a change of key that hold a group, and the lines of corrections.csv that close them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from heat_rollups.core.time.spans import MINUTE, Span
from heat_rollups.errors import UserError
from heat_rollups.pipeline.billing.answers import Answer, Answers
from heat_rollups.pipeline.billing.groups.changeovers import Changeovers
from heat_rollups.pipeline.billing.groups.ends import Ends, Side
from heat_rollups.pipeline.billing.groups.sums import Groups
from heat_rollups.pipeline.billing.meters.service import Service
from heat_rollups.pipeline.billing.review import Hold
from heat_rollups.pipeline.billing.wording import exact_time, plain_number
from heat_rollups.pipeline.project.devices import load_devices
from heat_rollups.pipeline.steps.cascade import DailyStep

_CAUSES: dict[Side, str] = {"old_close": "taken_out", "new_open": "fitted"}
_SIDES = {cause: side for side, cause in _CAUSES.items()}


def gap_holds(daily: DailyStep, span: Span, keys: Sequence[str] = ()) -> list[Hold]:
    """One for each key that lacks its `swap` line, where that holds a group by any column of devices.csv."""
    service, ends, found = Service(daily), Ends(daily), dict[tuple[str, Side], Hold]()
    for groups in _groupings(daily) if service.retired else ():
        for gap in Changeovers(groups, span, service, ends).gaps:
            during = Span(gap.last.time, gap.first.time)
            for end, other in ((gap.last, gap.first), (gap.first, gap.last)):
                if end.is_ruled or during.clip(span).empty or (keys and end.key not in keys):
                    continue
                detail = f"the other key is {other.key}, in {groups.column} {gap.group}"
                hold = Hold(end.key, _CAUSES[end.side], *during, detail=detail, register=end.register)
                found.setdefault((end.key, end.side), hold)
    return sorted(found.values(), key=lambda hold: hold.span)


def _groupings(daily: DailyStep) -> list[Groups]:
    """The finest first, since a delivery point tells best which meter follows which."""
    devices = load_devices(daily.project.root, {daily.measurement: daily.key_column})[daily.measurement]
    found = []
    for column in devices.attributes():
        with suppress(UserError):  # `--by` refuses that column too
            found.append(Groups(daily, column))
    return sorted(found, key=lambda groups: -len(set(groups.labels.values())))


class AnswersWithGaps(Answers):
    """Where a gap is among the holds, all lines have the columns for a swap's registers."""

    def __init__(self, daily: DailyStep, found: Sequence[Hold]) -> None:
        super().__init__(daily)
        if any(hold.cause in _SIDES for hold in found):
            self._form = self._form.with_columns(list(_CAUSES))

    def to(self, hold: Hold) -> list[Answer]:
        return list(self._to_gap(hold, _SIDES[hold.cause])) if hold.cause in _SIDES else super().to(hold)

    def _to_gap(self, hold: Hold, side: Side) -> Iterator[Answer]:
        def line(time: str, register: str) -> str:
            return self._form.line({"key": hold.key, "kind": "swap", "time": time, side: register})

        # Just inside the gap, since a swap at a reading would rule on the step before it.
        inside = min(MINUTE, (hold.until - hold.since) // 2)
        done, unused, time = (
            ("taken out", "after its last reading", hold.since + inside)
            if side == "old_close"
            else ("fitted", "before its first reading", hold.until - inside)
        )
        meaning = f"you know when it was {done}, and its register then; write them in place of TIME and REGISTER"
        yield Answer("swap", meaning, line("TIME", "REGISTER"))
        as_read = line(exact_time(self._project, time), plain_number(hold.register))
        yield Answer("accept", f"it counted nothing {unused}", as_read)
