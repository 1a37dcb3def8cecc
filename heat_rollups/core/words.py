"""Wording that messages share."""

from collections.abc import Collection, Hashable
from itertools import islice


def counted(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"


def list_names(names: Collection[Hashable], most: int = 30) -> str:
    """For a message that says what does exist."""
    listed = ", ".join(repr(name[:60] if isinstance(name, str) else name) for name in islice(names, most))
    return (listed or "none") + (f" and {len(names) - most:,} more" if len(names) > most else "")
