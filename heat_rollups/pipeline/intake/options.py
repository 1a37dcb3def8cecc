"""These options say how `ingest` reads a file. An import records every flag defined here or in `FileFlags`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from heat_rollups.config.flags import FileFlags, name_of, switch
from heat_rollups.connectors.files.options import ReadOptions
from heat_rollups.errors import UserError
from heat_rollups.pipeline.intake.raw import RawStep


@dataclass(frozen=True, kw_only=True)
class IngestOptions(FileFlags):
    # No layout keeps this one: every old export would revert the corrections made since.
    again: bool = switch("Let the file's values count even where they have been replaced.")
    layout: str | None = None  # by default the file's header chooses it; "" for none

    @property
    def read(self) -> ReadOptions:
        return ReadOptions.of(self)

    def filled_from(self, flags: FileFlags) -> Self:
        """Return these options, with whatever they leave unset taken from `flags`."""
        filled = flags.given() | self.given()
        for name, value in flags.given().items():
            if isinstance(value, tuple):
                own = getattr(self, name)
                filled[name] = (*(each for each in value if name_of(each) not in map(name_of, own)), *own)
        return replace(self, **filled)

    def choose(self, raws: Sequence[RawStep]) -> list[RawStep]:
        """Return the raw step that --measurement names, or all of them if it is not given."""
        if chosen := [raw for raw in raws if self.measurement in (None, raw.measurement)]:
            return chosen
        choices = ", ".join(raw.measurement for raw in raws)
        raise UserError(
            f"there is no such measurement as `{self.measurement}`; choose with --measurement among {choices}"
        )
