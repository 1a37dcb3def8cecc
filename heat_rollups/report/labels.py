"""This module turns the configuration's names, and the counters' figures, into text for people."""

from heat_rollups.core.time.spans import Span
from heat_rollups.pipeline.steps.cascade import DailyStep

# A gauge declares no unit, but its field's name often ends in one.
_UNIT_ENDINGS = {"c": "°C", "degc": "°C", "degf": "°F", "bar": "bar", "kpa": "kPa", "kw": "kW", "pct": "%"}
_DECIMALS = {"wh": 0, "j": 0, "kj": 0, "l": 0, "kwh": 1, "mj": 1, "mcal": 1}
_DECIMALS_OF_LARGE_UNITS = 3


def words(name: str) -> str:
    return sentence(" ".join("temperature" if word == "temp" else word for word in name.split("_")))


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def with_unit(label: str, unit: str) -> str:
    return f"{label}, {unit}" if unit else label


def meter(daily: DailyStep) -> str:
    return words(daily.key_column.removesuffix("_id"))


def month(daily: DailyStep, span: Span) -> str:
    return f"{daily.project.calendar.local(span.start):%B %Y}"


def gauge(daily: DailyStep, name: str) -> tuple[str, str]:
    """Return a gauge's label and unit."""
    config = daily.config.gauges[name]
    if config.difference:
        return words(name), gauge(daily, config.difference[0])[1]
    if config.ratio:
        of, per = (unit(daily, counter) for counter in config.ratio)
        is_temperature = of.endswith(("C", "K"))  # as in m³·°C
        return words(name), "°C" if is_temperature else f"{of} per {per}" if of and per else ""
    stem, _, ending = config.field.rpartition("_")
    stated = _UNIT_ENDINGS.get(ending.lower(), "") if stem else ""
    return words(stem if stated else config.field or name), stated


def unit(daily: DailyStep, counter: str) -> str:
    given = daily.config.counters[counter].unit
    return "m³" if given == "m3" else given


def decimals(daily: DailyStep, counter: str) -> int:
    return _DECIMALS.get(daily.config.counters[counter].unit.lower(), _DECIMALS_OF_LARGE_UNITS)


def figure(daily: DailyStep, counter: str, number: float, sign: str = "") -> str:
    """Format a counter's figure for a headline, without decimals from a thousand on."""
    return f"{number:{sign},.{decimals(daily, counter) if abs(number) < 1000 else 0}f}"


def amount(daily: DailyStep, counter: str, number: float, sign: str = "") -> str:
    return f"{figure(daily, counter, number, sign)} {unit(daily, counter)}".strip()
