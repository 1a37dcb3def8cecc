"""The counter rules: from a register's readings to the energy of each hour. See docs/counter-rules.md.

Readings pass through these modules in turn:

    thin       leaves out those that cannot matter
    gather     lines up each meter's carried and new readings as points
    judge      walks over them and records a verdict on each, from `verdicts` and `draws`
    revisions  finds the first hour whose row has changed
    hours      turns accepted points into rows, and `events` describes the rest
    carry      keeps what the next call needs
"""

from heat_rollups.core.counters.inputs import CounterReadings, CounterRules, Ruling
from heat_rollups.core.counters.rises import counted_rises
from heat_rollups.core.counters.roll import roll_counter
from heat_rollups.core.counters.thin import thin

__all__ = ["CounterReadings", "CounterRules", "Ruling", "counted_rises", "roll_counter", "thin"]
