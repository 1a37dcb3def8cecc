"""Putting users' names into InfluxQL and line protocol so that they stay names."""

import re

import numpy as np

from heat_rollups.core.time.spans import Span
from heat_rollups.errors import UserError

# No version can store these control characters or a final backslash, and they disagree about the other backslashes.
_UNWRITABLE = re.compile(r"[\x00-\x1f]|\\(?:[\\,= ]|\Z)")


def identifier(name: str) -> str:
    return _quote(name, '"')


def literal(text: str) -> str:
    return _quote(text, "'")


def _quote(text: str, mark: str) -> str:
    return mark + text.replace("\\", "\\\\").replace(mark, "\\" + mark).replace("\n", "\\n") + mark


def during(span: Span) -> str:
    return f"time >= {span.start} AND time < {span.end}"


def timestamp(instant: int) -> str:
    """Return an instant in RFC 3339, with as many decimals as it needs."""
    return f"{np.datetime64(int(instant), 'ns')}".rstrip("0").rstrip(".") + "Z"


def escape_name(name: str, special: str = ",= ") -> str:
    """Escape a tag's name or value, or a field's name, for line protocol. Refuse one that would come back changed."""
    if not name or _UNWRITABLE.search(name):
        raise UserError(
            f"InfluxDB cannot store the name {name!r}. Rename it so that it is not empty, holds no line break or tab, "
            "and has no backslash at its end or before a comma, space, equals sign or backslash."
        )
    return "".join("\\" + letter if letter in special else letter for letter in name)


def escape_measurement(name: str) -> str:
    if name.startswith("#"):
        raise UserError(f"InfluxDB would take the measurement {name!r} for a comment. Rename it without the #.")
    return escape_name(name, ", ")
