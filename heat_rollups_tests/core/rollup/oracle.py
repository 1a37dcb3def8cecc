"""The table rollup in plain Python, a row at a time, sharing no code with the product."""

import calendar
import statistics
from datetime import UTC, date, datetime, timedelta

MINUTES = {
    "One minute": 1,
    "Five minutes": 5,
    "Ten minutes": 10,
    "Fifteen minutes": 15,
    "Twenty minutes": 20,
    "Thirty minutes": 30,
    "Hour": 60,
    "Two hours": 120,
    "Three hours": 180,
    "Four hours": 240,
    "Six hours": 360,
    "Eight hours": 480,
    "Twelve hours": 720,
    "Day": 1440,
    "Two days": 2 * 1440,
    "Week": 7 * 1440,
    "Month": 31 * 1440,
    "Year": 366 * 1440,
}


def present(values):
    return [value for value in values if value is not None]


def numbers(values):
    return [value for value in values if isinstance(value, int | float)]


def middle(values):
    return values[(len(values) - 1) // 2 : len(values) // 2 + 1]


METHODS = {
    "First": lambda values: next(iter(present(values)), None),
    "Last": lambda values: next(reversed(present(values)), None),
    "Average": lambda values: statistics.fmean(numbers(values)) if numbers(values) else None,
    "Sum": lambda values: sum(numbers(values)),
    "Max": lambda values: max(numbers(values), default=None),
    "Min": lambda values: min(numbers(values), default=None),
    "Count": lambda values: len(present(values)),
    "Concat": lambda values: ",".join(map(str, present(values))) or None,
    "ConcatUnique": lambda values: ",".join(map(str, dict.fromkeys(present(values)))) or None,
    "Median": lambda values: METHODS["Average"](middle(values)),
    "sorted_median": lambda values: statistics.median(numbers(values)) if numbers(values) else None,
}


def groups(rows, interval, zone, round_time):
    """{(interval's start in UTC, key): values in order of date} for rows of (moment in UTC, key, value)."""
    rows = sorted(rows, key=lambda row: row[0])
    found = {}
    for moment, key, value in rows:
        start = (
            round_start(moment, interval, zone) if round_time else unrounded_start(moment, interval, zone, rows[0][0])
        )
        found.setdefault((start, key), []).append(value)
    return dict(sorted(found.items()))


def round_start(moment, interval, zone):
    local, minutes = moment.astimezone(zone), MINUTES[interval]
    if minutes < 1440:
        hour, minute = divmod((local.hour * 60 + local.minute) // minutes * minutes, 60)
        fold = local.fold if minutes <= 60 else 0
        return local.replace(hour=hour, minute=minute, second=0, microsecond=0, fold=fold).astimezone(UTC)
    day = local.date()
    day = {
        "Day": day,
        "Two days": day - timedelta((day - date(1970, 1, 1)).days % 2),
        "Week": day - timedelta(day.weekday()),
        "Month": day.replace(day=1),
        "Year": day.replace(month=1, day=1),
    }[interval]
    return datetime(day.year, day.month, day.day, tzinfo=zone).astimezone(UTC)


def unrounded_start(moment, interval, zone, first):
    length = timedelta(minutes=MINUTES[interval])
    if length < timedelta(days=1):
        return first + (moment - first) // length * length
    local = first.astimezone(zone)

    def edge(steps):
        if interval not in ("Month", "Year"):
            return (local + steps * length).astimezone(UTC)
        year, month = divmod(local.year * 12 + local.month - 1 + steps * (12 if interval == "Year" else 1), 12)
        day = min(local.day, calendar.monthrange(year, month + 1)[1])
        return local.replace(year=year, month=month + 1, day=day).astimezone(UTC)

    steps = 0
    while edge(steps + 1) <= moment:
        steps += 1
    return edge(steps)
