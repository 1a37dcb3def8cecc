"""Words for the names in the configuration."""

from heat_rollups.pipeline.steps.cascade import DailyStep

# A gauge declares no unit, but its field's name often ends in one.
_UNIT_ENDINGS = {"c": "°C", "degc": "°C", "degf": "°F", "bar": "bar", "kpa": "kPa", "kw": "kW", "pct": "%"}
_SMALL_UNITS = ("wh", "kwh", "mj", "l")


def words(name: str) -> str:
    text = " ".join("temperature" if word == "temp" else word for word in name.split("_"))
    return text[:1].upper() + text[1:]


def with_unit(label: str, unit: str) -> str:
    return f"{label}, {unit}" if unit else label


def meter(daily: DailyStep) -> str:
    return words(daily.key_column.removesuffix("_id"))


def gauge(daily: DailyStep, name: str) -> tuple[str, str]:
    """Its label and its unit."""
    config = daily.config.gauges[name]
    if config.difference:
        return words(name), gauge(daily, config.difference[0])[1]
    stem, _, ending = config.field.rpartition("_")
    unit = _UNIT_ENDINGS.get(ending.lower(), "") if stem else ""
    return words(stem if unit else config.field), unit


def decimals(daily: DailyStep) -> int:
    """How many the counters are shown with."""
    return 1 if all(counter.unit.lower() in _SMALL_UNITS for counter in daily.config.counters.values()) else 3
