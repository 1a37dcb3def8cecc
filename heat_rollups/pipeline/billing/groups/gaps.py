"""For the review: the gaps at a change of key that hold a group."""

from collections.abc import Sequence
from contextlib import suppress

from heat_rollups.core.time.spans import Span
from heat_rollups.errors import UserError
from heat_rollups.pipeline.billing.groups.changeovers import Changeovers
from heat_rollups.pipeline.billing.groups.ends import Ends, Side
from heat_rollups.pipeline.billing.groups.sums import Groups
from heat_rollups.pipeline.billing.meters.service import Service
from heat_rollups.pipeline.billing.review import GAP_CAUSES, Hold
from heat_rollups.pipeline.project.devices import load_devices
from heat_rollups.pipeline.steps.cascade import DailyStep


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
                hold = Hold(end.key, GAP_CAUSES[end.side], *during, detail=detail, register=end.register)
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
