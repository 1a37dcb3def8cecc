"""This module draws the lateness histogram as SVG."""

import math
from bisect import bisect_right
from itertools import pairwise

from heat_rollups.config.fields import format_duration
from heat_rollups.core.readings.lateness import HISTOGRAM_EDGES_S, Profile
from heat_rollups.core.time.spans import SECOND

_BAR, _LEFT, _FLOOR, _TALLEST = 34, 20, 190, 130
_IN_TIME, _LATE = "#3b76af", "#c8553d"


def lateness_histogram(profile: Profile, offset: int) -> str:
    """Return the histogram with logarithmic heights, since the tail matters, and a background, for dark pages."""
    width, offset_s = 2 * _LEFT + _BAR * len(profile.histogram), offset / SECOND
    scale = _TALLEST / math.log1p(max(profile.histogram))
    parts = [f'<rect width="{width}" height="230" fill="#fff"/>']
    for place, (edge, count) in enumerate(zip(HISTOGRAM_EDGES_S, profile.histogram, strict=True)):
        x, height = _LEFT + place * _BAR, round(scale * math.log1p(count))
        colour = _LATE if edge >= offset_s else _IN_TIME
        parts.append(f'<rect x="{x + 1}" y="{_FLOOR - height}" width="{_BAR - 2}" height="{height}" fill="{colour}"/>')
        parts.append(_text(x, _FLOOR + 14, format_duration(edge * SECOND)))
        if count:
            parts.append(_text(x + _BAR / 2, _FLOOR - height - 4, _short(count)))
    for y, label, seconds in ((14, "offset", offset_s), (32, "p99", profile.p99_s)):
        at = _position(seconds)
        parts.append(f'<path d="M{at:.1f} {y + 4}V{_FLOOR}" stroke="#555" stroke-dasharray="3 3"/>')
        parts.append(_text(min(max(at, 40), width - 40), y, f"{label} {seconds:g} s"))
    parts.append(_text(width / 2, 222, "lateness (bar heights are logarithmic)"))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="230" viewBox="0 0 {width} 230" '
        f'font-family="sans-serif" font-size="11">{"".join(parts)}</svg>'
    )


def _text(x: float, y: float, words: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="middle">{words}</text>'


def _position(seconds: float) -> float:
    bins = list(pairwise([*HISTOGRAM_EDGES_S, 2 * HISTOGRAM_EDGES_S[-1]]))
    place = bisect_right(HISTOGRAM_EDGES_S, seconds) - 1
    low, high = bins[place]
    return _LEFT + _BAR * (place + min(1, (seconds - low) / (high - low)))


def _short(count: int) -> str:
    return f"{count / 1e6:.1f}M" if count >= 1e6 else f"{count // 1000}k" if count >= 10_000 else str(count)
