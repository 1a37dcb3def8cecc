"""What a scan depends on, apart from the readings and the carry."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pydantic import Field

from heat_rollups.config.fields import Duration, Model
from heat_rollups.config.measurements import Counter, Gauge
from heat_rollups.core.readings.corrections import Correction, retirements

if TYPE_CHECKING:
    from heat_rollups.core.counters import CounterRules


class CounterSettings(Counter):
    max_rate_by_key: dict[str, float] = Field(default_factory=dict)
    rollover_by_key: dict[str, float] = Field(default_factory=dict)


class ScanSettings(Model):
    counters: dict[str, CounterSettings]
    gauges: dict[str, Gauge]
    max_gap: Duration

    @property
    def fields(self) -> set[str]:
        return {each.field for each in (self.counters | self.gauges).values() if each.field}

    def rules(self, name: str, corrections: Sequence[Correction]) -> "CounterRules":
        from heat_rollups.core.counters import CounterRules, Ruling

        counter = self.counters[name]
        # Of two rulings on one step the later wins, so those on this very field come last.
        rulings = [
            Ruling(each.key, each.start, each.kind, each.old_close, each.new_open)
            for field in ("", counter.field)
            for each in corrections
            if each.field == field and (each.kind == "swap" or each.kind == "real")
        ]
        return CounterRules(
            max_rate=counter.max_rate,
            rollover=counter.rollover,
            max_gap=self.max_gap,
            max_rate_by_key=counter.max_rate_by_key,
            rollover_by_key=counter.rollover_by_key,
            retired_at=retirements(corrections),
            rulings=rulings,
        )
