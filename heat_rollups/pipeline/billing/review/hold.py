"""What a hold is, and each cause that one can have."""

from math import nan
from typing import Any, NamedTuple

from heat_rollups.core.time.spans import Span
from heat_rollups.pipeline.steps.events import DOUBTS

EVERY_METER = ""
REPEATING = ("recurring", "rollover", "overlap", "excess")  # doubts that come in numbers
GAP_CAUSES = {"old_close": "taken_out", "new_open": "fitted"}  # at a change of key, by the register that a swap lacks
REASONS = DOUBTS | {
    "silent": "the meter has stopped sending readings",
    "no_value": "readings come, but without a value for the register",
    "never_reported": "the meter is in devices.csv, and has never sent a reading",
    "not_begun": "the meter's readings begin later; take in the earlier ones, or mend its `active_from`",
    "taken_out": "its group is unmeasured from this key's last reading to the next key's first",
    "fitted": "its group is unmeasured from the earlier key's last reading to this key's first",
    "earlier_rules": "earlier rules left these days open; run `heat-rollups backfill` over them",
    "not_in_force": "its corrections are saved, but not in force yet",
    "other_columns": "these days were built with other columns; run `heat-rollups backfill` over them",
    "repair": "these days are not built or wait for a repair; run `heat-rollups repair`",
    "backfill": "these days have changed since earlier rules built them; run `heat-rollups backfill` over them",
}


class Hold(NamedTuple):
    """One reason why a meter's time from `since` to `until` is not final."""

    key: str  # or EVERY_METER
    cause: str  # a key of REASONS
    since: int
    until: int  # for one that goes on, as far as the readings or the days do
    counter: str = ""  # empty for all of them
    stake: float = nan  # in the counter's unit
    ongoing: bool = False
    event: dict[str, Any] | None = None  # a doubt's row of `meter_events`
    detail: str = ""  # what the reason adds to that of the cause
    register: float = nan  # at a change of key, this key's register beside the gap

    @property
    def reason(self) -> str:
        return "; ".join(filter(None, [REASONS[self.cause], self.detail]))

    @property
    def span(self) -> Span:
        return Span(self.since, self.until)
