"""Times and amounts as `review` and `explain` write them, and as corrections.csv reads them back."""

from math import isnan

from heat_rollups.pipeline.project.project import Project


def exact_time(project: Project, instant: int) -> str:
    """The local time, with seconds only where it has some, and an offset only where the clock shows it twice."""
    local = project.calendar.local(instant)
    is_repeated = local.replace(fold=0).utcoffset() != local.replace(fold=1).utcoffset()
    precision = "auto" if local.second or local.microsecond else "minutes"
    return (local if is_repeated else local.replace(tzinfo=None)).isoformat(" ", precision)


def amount(number: float, unit: str = "", digits: int = 12) -> str:
    """With at most so many significant digits after the whole part."""
    if isnan(number):
        return "unknown"
    decimals = max(digits - len(str(int(abs(number)))), 0)
    text = f"{round(number, decimals) + 0.0:,.{decimals}f}"
    return f"{text.rstrip('0').rstrip('.') if decimals else text} {unit}".strip()
