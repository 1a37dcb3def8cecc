"""Times and numbers as people write them."""

from heat_rollups.core.parsing.numbers import parse_numbers
from heat_rollups.core.parsing.times import ParsedTimes, TimeFault, parse_times

__all__ = ["ParsedTimes", "TimeFault", "parse_numbers", "parse_times"]
