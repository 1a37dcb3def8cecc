"""This module reads a rollup's named options, in any letter case, with or without spaces, hyphens and underscores."""

import re
from collections.abc import Iterable, Mapping
from typing import TypeVar

from heat_rollups.core.time.spans import DAY, HOUR, MINUTE
from heat_rollups.core.time.windows import Interval
from heat_rollups.errors import UserError

Choice = TypeVar("Choice")

WEEK = Interval(7 * DAY)
INTERVALS = {
    ("one minute", "1m"): Interval(MINUTE),
    ("five minutes", "5m"): Interval(5 * MINUTE),
    ("ten minutes", "10m"): Interval(10 * MINUTE),
    ("fifteen minutes", "15m"): Interval(15 * MINUTE),
    ("twenty minutes", "20m"): Interval(20 * MINUTE),
    ("thirty minutes", "30m"): Interval(30 * MINUTE),
    ("hour", "1h"): Interval(HOUR),
    ("two hours", "2h"): Interval(2 * HOUR),
    ("three hours", "3h"): Interval(3 * HOUR),
    ("four hours", "4h"): Interval(4 * HOUR),
    ("six hours", "6h"): Interval(6 * HOUR),
    ("eight hours", "8h"): Interval(8 * HOUR),
    ("twelve hours", "12h"): Interval(12 * HOUR),
    ("day", "1d"): Interval(DAY),
    ("two days", "2d"): Interval(2 * DAY),
    ("week", "1w"): WEEK,
    ("month", "1mo"): Interval(months=1),
    ("year", "1y"): Interval(months=12),
}
_INTERVAL_ALIASES = {
    "minute": "1m",
    "one hour": "1h",
    "hourly": "1h",
    "60m": "1h",
    "one day": "1d",
    "daily": "1d",
    "24h": "1d",
    "one week": "1w",
    "weekly": "1w",
    "7d": "1w",
    "one month": "1mo",
    "monthly": "1mo",
    "one year": "1y",
    "yearly": "1y",
}
_UNITS = {"m": "min(ute)?s?", "h": "hours?", "d": "days?", "w": "weeks?", "mo": "months?", "y": "years?"}

METHODS = (
    "first",
    "last",
    "average",
    "sum",
    "max",
    "min",
    "count",
    "concat",
    "concat_unique",
    "median",
    "sorted_median",
    "increase",
)
_METHOD_ALIASES = {"mean": "average", "avg": "average", "maximum": "max", "minimum": "min"}

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


def choose_interval(text: str) -> Interval:
    if text == "1M":
        raise UserError("--interval 1M could be a minute or a month: write 1m or 1mo")
    short = _plain(text)
    for unit, spelled_out in _UNITS.items():
        short = re.sub(rf"(?<=\d){spelled_out}$", unit, short)
    intervals = {name: interval for names, interval in INTERVALS.items() for name in names}
    intervals |= {alias: intervals[name] for alias, name in _INTERVAL_ALIASES.items()}
    return _pick(short, intervals, _refusal("--interval", text, (f"{name} ({brief})" for name, brief in INTERVALS)))


def choose_method(text: str, flag: str = "--value-rollup") -> str:
    return _pick(text, {name: name for name in METHODS} | _METHOD_ALIASES, _refusal(flag, text, METHODS))


def choose(flag: str, text: str, names: tuple[str, ...]) -> str:
    return _pick(text, {name: name for name in names}, _refusal(flag, text, names))


def _pick(text: str, choices: Mapping[str, Choice], refusal: UserError) -> Choice:
    for name, choice in choices.items():
        if _plain(name) == _plain(text):
            return choice
    raise refusal


def _refusal(flag: str, text: str, names: Iterable[str]) -> UserError:
    return UserError(f"{flag} cannot be {text!r}. Choose from: {', '.join(names)}")


def _plain(text: str) -> str:
    return re.sub(r"\s|_|(?<=\w)-", "", str(text)).casefold()
