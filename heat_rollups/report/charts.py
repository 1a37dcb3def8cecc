"""Charts over time, as SVG. A value holds for its whole window, and NaN leaves a gap."""

import math
from collections.abc import Sequence
from html import escape
from typing import Literal, NamedTuple

import numpy as np

from heat_rollups.core.time.spans import DAY, HOUR, Span
from heat_rollups.core.time.windows import Calendar

BLUE, AMBER, RUST, PALE_RUST = "#4a80b5", "#e9a93a", "#b5482f", "#f3d9d1"
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 24, 34, 26
_SIZE = (1080, 230)
_LABEL_WIDTH = 84
_NARROWEST_BAR = 10  # narrower windows run together


class Series(NamedTuple):
    label: str
    colour: str
    high: np.ndarray
    low: np.ndarray | None = None  # with it, the area between the two is filled; without, `high` is a line


def time_chart(calendar: Calendar, edges: np.ndarray, series: Sequence[Series], unit: str) -> str:
    """`unit` labels the vertical axis. There is at least one value."""
    width, height = _SIZE
    everything = np.concatenate([line for each in series for line in (each.high, each.low) if line is not None])
    ticks = _value_ticks(float(np.nanmin(everything)), float(np.nanmax(everything)))
    x = np.interp(edges, edges[[0, -1]], [_LEFT, width - _RIGHT])
    floor = height - _BOTTOM

    def y(figures: np.ndarray) -> np.ndarray:
        return np.interp(figures, ticks[[0, -1]], [floor, _TOP])

    parts = [svg_text(8, 16, unit, "start")]
    decimals = max(0, -math.floor(math.log10(ticks[1] - ticks[0]) + 1e-9))
    for tick, level in zip(ticks, y(ticks), strict=True):
        parts.append(f'<path d="M{_LEFT} {level:.1f}H{width - _RIGHT}" stroke="#e4e7eb"/>')
        parts.append(svg_text(_LEFT - 6, level + 4, f"{tick:,.{decimals}f}", "end"))
    for instant, label in time_ticks(calendar, Span(int(edges[0]), int(edges[-1])), width // _LABEL_WIDTH):
        at = float(np.interp(instant, edges, x))
        parts += [f'<path d="M{at:.1f} {floor}v5" stroke="#9aa3ad"/>', svg_text(at, floor + 18, label)]
    for each in series:
        if each.low is None:
            parts.append(f'<path d="{_path(x, y(each.high))}" fill="none" stroke="{each.colour}" stroke-width="1.5"/>')
        else:
            parts.append(f'<path d="{_path(x, y(each.high), y(each.low))}" fill="{each.colour}"/>')
    if len(x) * _NARROWEST_BAR <= width and all(each.low is not None for each in series):
        gaps = "".join(f"M{at:.1f} {_TOP}V{floor}" for at in x[1:-1])
        parts.append(f'<path d="{gaps}" stroke="#fff"/>')
    right = width - _RIGHT
    for each in reversed(series):
        right -= round(6.4 * len(each.label))
        parts.append(f'<rect x="{right - 14}" y="7" width="10" height="10" fill="{each.colour}"/>')
        parts.append(svg_text(right, 16, each.label, "start"))
        right -= 28
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        f'role="img" aria-label="{escape(unit)}" font-family="sans-serif" font-size="12" fill="#4b5560">'
        f"{''.join(parts)}</svg>"
    )


def usage_series(total: np.ndarray, estimated: np.ndarray) -> list[Series]:
    """A counter's sums, with the estimated part on top."""
    measured = total - np.nan_to_num(estimated)
    return [Series("measured", BLUE, measured, total * 0), Series("estimated", AMBER, total, measured)]


def time_ticks(calendar: Calendar, span: Span, most: int) -> list[tuple[int, str]]:
    """Round local times in `span`, with their labels."""
    length = span.end - span.start
    if length <= 2 * DAY + HOUR and most > 4:
        every = next(hours for hours in (3, 6, 12, 24) if length / HOUR / hours <= most)
        moments = [(edge, calendar.local(edge)) for edge in calendar.edges("hour", span).tolist()]
        midnight = "%H:%M" if length <= DAY + HOUR else "%d %b"
        return [(edge, f"{at:{'%H:%M' if at.hour else midnight}}") for edge, at in moments if at.hour % every == 0]
    grain: Literal["day", "month"] = "day" if length <= 92 * DAY else "month"
    edges = [edge for edge in calendar.edges(grain, span).tolist() if span.start <= edge < span.end]
    moments = [(edge, calendar.local(edge)) for edge in edges]
    if grain == "day":
        every = next(days for days in (1, 2, 7, 14, 28, 92) if len(edges) / days <= most)
        return [(edge, f"{at.day} {at:%b}") for edge, at in moments[::every]]
    every = next(months for months in (1, 2, 3, 6, 12, 24, 60, 1200) if len(edges) / months <= most)
    return [(edge, f"{at:%b %Y}") for edge, at in moments if (at.year * 12 + at.month - 1) % every == 0]


def _value_ticks(low: float, high: float) -> np.ndarray:
    if high - low <= 1e-9 * max(1, abs(high)):
        low, high = (low - max(1, abs(low) / 100) if low else 0), high + max(1, abs(high) / 100)
    power = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if (high - low) / (power * factor) <= 5)
    return np.arange(math.floor(low / step), math.ceil(high / step) + 1) * step


def _path(x: np.ndarray, high: np.ndarray, low: np.ndarray | None = None) -> str:
    present = ~np.isnan(high if low is None else high + low)
    commands = []
    for first, end in np.flatnonzero(np.diff(present, prepend=False, append=False)).reshape(-1, 2):
        commands.append(f"M{x[first]:.1f} {high[first]:.1f}")
        commands += [f"V{high[i]:.1f}H{x[i + 1]:.1f}" for i in range(first, end)]
        if low is not None:
            commands += [*(f"V{low[i]:.1f}H{x[i]:.1f}" for i in reversed(range(first, end))), "Z"]
    return "".join(commands)


def svg_text(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'
