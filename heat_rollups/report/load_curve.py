"""This module draws a day's load curve for the Dagster UI."""

from html import escape
from urllib.parse import quote

import numpy as np

from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.checks import CheckedDay

_BLUE, _AMBER = "#4a80b5", "#e9a93a"
_LEFT, _TOP, _FLOOR, _HOUR_WIDTH, _DIGIT_WIDTH = 16, 18, 98, 15, 6


def load_curve(daily: DailyStep, checked: CheckedDay) -> str | None:
    """Return the fleet's first counter by hour as a Markdown image, or None if the day has no such figures.

    Dagster puts Markdown of 1,000 characters or more behind a link, which is why this SVG is so terse.
    """
    if not np.isfinite(checked.load).any():
        return None
    name, counter = next(iter(daily.config.counters.items()))
    calendar, total = daily.project.calendar, np.nan_to_num(checked.load, posinf=0, neginf=0)
    peak = float(total.max())
    hours = [calendar.local(edge).hour for edge in calendar.edges("hour", checked.day.span)[:-1].tolist()]
    ticks = {_LEFT + place * _HOUR_WIDTH: hour for place, hour in enumerate([*hours, 24]) if hour % 6 == 0}

    def area(load: np.ndarray, colour: str) -> str:
        levels = np.rint(np.interp(load, [0, peak or 1], [_FLOOR, _TOP])).astype(int)
        steps = "".join(f"V{level}h{_HOUR_WIDTH}" for level in levels)
        return f"<path fill='{colour}' d='M{_LEFT} {_FLOOR}{steps}V{_FLOOR}'/>"

    title = f"Peak: {peak:,.{0 if peak >= 100 else 2}f} {escape(counter.unit or name)} per hour"
    digits = " ".join(f"{x - _DIGIT_WIDTH} {x}" for x in ticks)
    svg = (
        "<svg xmlns='http://www.w3.org/2000/svg' width='520' viewBox='0 0 400 116' "
        "style='background:#fff;font:10px sans-serif'>"
        f"{area(total, _AMBER)}{area(total - np.nan_to_num(checked.estimated_load), _BLUE)}"
        f"<text x='{_LEFT}' y='12'>{title}</text>"
        f"<text x='325' y='12' fill='#b70'>estimated</text><text x='5' y='{_FLOOR}'>0</text>"
        f"<text x='{digits}' y='111'>{''.join(f'{hour:02}' for hour in ticks.values())}h</text></svg>"
    )
    image = quote(svg, safe=" '=/:;,")
    return f"![The fleet's load by hour](<data:image/svg+xml,{image}>)"
