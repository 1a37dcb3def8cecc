"""Notes are the small typed records that the manifest keeps beside the partitions.

A kind of note is declared once, as a class, beside the code that uses it:

    class Swept(Note):
        kind = "swept"
        at: int

A note is kept under its kind and an *address*, such as a step's name: `edit.keep(Swept(at=now), raw.name)`, then
`view.get(Swept, raw.name)`. An address only finds a note, so whatever a reader needs belongs in a field.
"""

import json
from collections.abc import Sequence
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict


class Note(BaseModel):
    """A note's fields may hold plain values, lists, dicts, models and named tuples. All are stored by name."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    kind: ClassVar[str]

    @classmethod
    def name_at(cls, address: Sequence[str]) -> str:
        return "/".join((cls.kind, *address))

    @classmethod
    def decode(cls, text: str) -> Self:
        return cls.model_validate(json.loads(text))

    def encode(self) -> str:
        return json.dumps(_by_name(self))


def _by_name(value: Any) -> Any:
    """Turn models and named tuples into dicts. Pydantic itself would write a named tuple by position."""
    if isinstance(value, BaseModel):
        value = dict(value)
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {name: _by_name(each) for name, each in value.items()}
    return list(map(_by_name, value)) if isinstance(value, list | tuple) else value
