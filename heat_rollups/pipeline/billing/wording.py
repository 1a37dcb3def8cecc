"""This module writes times and amounts for `review` and `explain`, in a form that corrections.csv can take."""

from heat_rollups.core.words import quantity
from heat_rollups.pipeline.project.project import Project


def exact_time(project: Project, instant: int) -> str:
    """Return the local time, with seconds only if it has some, and an offset only if the clock shows it twice."""
    local = project.calendar.local(instant)
    is_repeated = local.replace(fold=0).utcoffset() != local.replace(fold=1).utcoffset()
    precision = "auto" if local.second or local.microsecond else "minutes"
    return (local if is_repeated else local.replace(tzinfo=None)).isoformat(" ", precision)


def plain_number(number: float, digits: int = 12) -> str:
    """Format a number for a CSV cell. Three decimals get a fourth, lest the point be read as a mark of thousands."""
    text = amount(number, digits=digits).replace(",", "")
    return text + "0" * (text[-4:-3] == ".")


def amount(number: float, unit: str = "", digits: int = 12) -> str:
    """Format a number with the decimals that its whole part leaves of `digits`. By default a reading shows in full."""
    return quantity(number, unit, decimals=max(digits - len(f"{abs(number):f}".partition(".")[0]), 0))
