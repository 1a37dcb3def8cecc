"""Times and amounts as `review` and `explain` write them, and as corrections.csv reads them back."""

from heat_rollups.core.words import quantity
from heat_rollups.pipeline.project.project import Project


def exact_time(project: Project, instant: int) -> str:
    """The local time, with seconds only where it has some, and an offset only where the clock shows it twice."""
    local = project.calendar.local(instant)
    is_repeated = local.replace(fold=0).utcoffset() != local.replace(fold=1).utcoffset()
    precision = "auto" if local.second or local.microsecond else "minutes"
    return (local if is_repeated else local.replace(tzinfo=None)).isoformat(" ", precision)


def plain_number(number: float, digits: int = 12) -> str:
    """For a cell. A last 0 keeps the point before three decimals from passing for a mark of thousands."""
    text = amount(number, digits=digits).replace(",", "")
    return text + "0" * (text[-4:-3] == ".")


def amount(number: float, unit: str = "", digits: int = 12) -> str:
    """With as many decimals as the whole part leaves of `digits`. The default shows a reading as it came."""
    return quantity(number, unit, decimals=max(digits - len(f"{abs(number):f}".partition(".")[0]), 0))
