"""Notes: the small typed records that the manifest keeps beside the partitions.

A kind of note is declared once, as a class, beside the code that uses it:

    class Swept(Note):
        kind = "swept"
        at: int

A note is kept under its kind and an *address*, such as a step's name: `edit.keep(Swept(at=now), raw.name)`, then
`view.get(Swept, raw.name)`. An address only finds a note, so whatever a reader needs belongs in a field.
"""

import json
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict

TYPED_SINCE_FORMAT = 3


class Note(BaseModel):
    """Fields may hold plain values, lists, dicts, models and named tuples. All are stored by name."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    kind: ClassVar[str]

    @classmethod
    def from_format_2(cls, stored: Any) -> dict[str, Any]:
        """The fields, given the JSON value that formats 1 and 2 kept: several by name, or else the first one bare."""
        is_by_name = isinstance(stored, dict) and len(cls.model_fields) > 1
        return stored if is_by_name else {next(iter(cls.model_fields)): stored}

    @classmethod
    def name_at(cls, address: Sequence[str]) -> str:
        return "/".join((cls.kind, *address))

    @classmethod
    def decode(cls, text: str, written_in_format: int) -> Self:
        stored = json.loads(text)
        return cls.model_validate(stored if written_in_format >= TYPED_SINCE_FORMAT else cls.from_format_2(stored))

    def encode(self) -> str:
        return json.dumps(_by_name(self))


def name_fields(names: Sequence[str], entries: Iterable[Sequence[Any]]) -> list[dict[str, Any]]:
    """For `from_format_2`: entries that were stored by position, with the names that those positions had."""
    return [dict(zip(names, entry, strict=False)) for entry in entries]


def _by_name(value: Any) -> Any:
    """Pydantic itself would write a named tuple by position."""
    if isinstance(value, BaseModel):
        value = dict(value)
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {name: _by_name(each) for name, each in value.items()}
    return list(map(_by_name, value)) if isinstance(value, list | tuple) else value
