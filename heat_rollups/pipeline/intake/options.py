"""How a file of readings is to be read. An import records whatever is defined here or in `ReadOptions`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

from heat_rollups.connectors.files.options import ReadOptions
from heat_rollups.errors import UserError
from heat_rollups.pipeline.intake.raw import RawStep

Flags = dict[str, list[str]]
"""By flag, its values as they are typed, sorted. A switch has none."""


@dataclass(frozen=True)
class IngestOptions:
    """An option's flag is its name, unless its metadata gives another."""

    measurement: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict, metadata={"flag": "--column"})
    key: str | None = None
    units: Mapping[str, str] = field(default_factory=dict, metadata={"flag": "--unit"})
    read: ReadOptions = field(default_factory=ReadOptions)
    skip_early: bool = False
    trust_counters: bool = False
    again: bool = False

    def flags(self) -> Flags:
        """The options that are not at their defaults."""
        return dict(_flags(self))

    def choose(self, raws: Sequence[RawStep]) -> list[RawStep]:
        """The raw steps that `measurement` leaves possible."""
        if chosen := [raw for raw in raws if self.measurement in (None, raw.measurement)]:
            return chosen
        choices = ", ".join(raw.measurement for raw in raws)
        raise UserError(
            f"there is no such measurement as `{self.measurement}`; choose with --measurement among {choices}"
        )


def as_arguments(flags: Flags) -> list[str]:
    return [
        word for flag, given in flags.items() for word in [each for value in given for each in (flag, value)] or [flag]
    ]


def _flags(options: Any) -> Iterator[tuple[str, list[str]]]:
    defaults = type(options)()
    for option in fields(options):
        value = getattr(options, option.name)
        if is_dataclass(value):
            yield from _flags(value)
        elif value != getattr(defaults, option.name):
            yield option.metadata.get("flag", f"--{option.name.replace('_', '-')}"), _as_typed(value)


def _as_typed(value: Any) -> list[str]:
    if isinstance(value, bool):
        return []
    given = value.items() if isinstance(value, Mapping) else value if isinstance(value, tuple) else [value]
    return sorted({"=".join(each) if isinstance(each, tuple) else str(each) for each in given})
