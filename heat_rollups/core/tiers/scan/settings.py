"""These settings are all that a scan depends on, apart from the readings and the carry."""

from collections import defaultdict
from collections.abc import Sequence

from pydantic import Field

from heat_rollups.config.fields import Duration, Model
from heat_rollups.config.measurements import Counter, Gauge, interval_fields
from heat_rollups.core.counters.inputs import CounterRules
from heat_rollups.core.readings.corrections import Correction, retirements
from heat_rollups.core.time.windows import Calendar
from heat_rollups.core.units import convertible, factor


class CounterSettings(Counter):
    max_rate_by_key: dict[str, float] = Field(default_factory=dict)
    rollover_by_key: dict[str, float] = Field(default_factory=dict)


class ScanSettings(Model):
    counters: dict[str, CounterSettings]
    gauges: dict[str, Gauge]
    max_gap: Duration

    @property
    def fields(self) -> set[str]:
        fields = {each.field for each in (self.counters | self.gauges).values()}
        of_counters = (name for each in self.counters.values() for name in (each.serial, *interval_fields(each.field)))
        return {*fields, *of_counters} - {""}

    def rules(self, name: str, corrections: Sequence[Correction], calendar: Calendar) -> CounterRules:
        counter, rulings = self.counters[name], defaultdict(list)
        for each in corrections:
            if each.is_ruling and each.field in ("", counter.field):
                rulings[each.key].append(each)
        return CounterRules(
            max_rate=counter.max_rate,
            rollover=counter.rollover,
            max_gap=self.max_gap,
            negligible=negligible(counter.unit),
            calendar=calendar,
            max_rate_by_key=counter.max_rate_by_key,
            rollover_by_key=counter.rollover_by_key,
            retired_at=retirements(corrections),
            rulings=dict(rulings),
        )


def negligible(unit: str) -> float:
    """Return one kWh in this unit, or 0 if it is no unit of energy. The rules take nothing else from the unit."""
    return float(factor("kWh", unit)) if convertible("kWh", unit) else 0.0
