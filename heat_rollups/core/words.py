"""Wording that messages share."""

from collections.abc import Collection, Hashable, Sized
from itertools import islice
from math import isnan


def counted(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"


def list_names(names: Collection[Hashable], most: int = 30) -> str:
    """Return the first `most` names, quoted and with commas between, for a message that says what does exist."""
    listed = ", ".join(repr(name[:60] if isinstance(name, str) else name) for name in islice(names, most))
    return (listed or "none") + and_more(names, most)


def and_more(things: Sized, shown: int) -> str:
    """Return " and N more" for a list of which only `shown` are shown, or "" if that is all of them."""
    return f" and {len(things) - shown:,} more" if len(things) > shown else ""


def quantity(number: float, unit: str = "", *, decimals: int | None = None, sign: str = "") -> str:
    """Format a figure that has been worked out, as opposed to read. `sign` is "+" for a change."""
    if isnan(number):
        return "unknown"
    decimals = decimals_for(number) if decimals is None else decimals
    text = f"{round(number, decimals) + 0.0:{sign},.{decimals}f}"
    return f"{text.rstrip('0').rstrip('.') if decimals else text} {unit}".strip()


def decimals_for(number: float) -> int:
    """Return 3 decimals, or up to 6 to give a small number three digits. Beyond those lies floating-point noise."""
    return 3 + sum(abs(number) < size for size in (0.1, 0.01, 0.001))
