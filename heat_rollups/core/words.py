"""Wording that messages share."""

from collections.abc import Collection, Hashable, Sized
from itertools import islice


def counted(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"


def list_names(names: Collection[Hashable], most: int = 30) -> str:
    """For a message that says what does exist."""
    listed = ", ".join(repr(name[:60] if isinstance(name, str) else name) for name in islice(names, most))
    return (listed or "none") + and_more(names, most)


def and_more(things: Sized, shown: int) -> str:
    """What follows a list that has been cut short."""
    return f" and {len(things) - shown:,} more" if len(things) > shown else ""
