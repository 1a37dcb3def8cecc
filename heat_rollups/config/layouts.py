"""The [layouts.*] tables: how a kind of file is known, and the flags that it is read with."""

from dataclasses import fields
from typing import TYPE_CHECKING, Any, Self, get_type_hints

from pydantic import Field, create_model, field_validator, model_validator

from heat_rollups.config.fields import Model
from heat_rollups.config.flags import FileFlags
from heat_rollups.errors import UserError

KEY = "{key}"

if TYPE_CHECKING:
    _FlagKeys = Model
else:
    _FlagKeys = create_model(
        "_FlagKeys",
        __base__=Model,
        **{each.name: (get_type_hints(FileFlags)[each.name], each.default) for each in fields(FileFlags)},
    )


class LayoutConfig(_FlagKeys):
    header: tuple[str, ...] = Field(min_length=1)
    file_name: str | None = Field(None, min_length=1)  # a pattern, in which * is any text and {key} the meter

    @property
    def flags(self) -> FileFlags:
        return FileFlags(**{name: getattr(self, name) for name in FileFlags.described()})

    @field_validator(*(each.name for each in fields(FileFlags) if each.default == ()), mode="before")
    @classmethod
    def _allow_one_value_or_a_table(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return [f"{name}={value}" for name, value in given.items()]
        return [given] if isinstance(given, str) else given

    @model_validator(mode="after")
    def _check_flags(self) -> Self:
        try:
            flags = self.flags
        except UserError as error:
            raise ValueError(str(error)) from None
        if (self.file_name or "").count(KEY) + bool(flags.key) > 1:
            raise ValueError(f"the key is given twice; keep either `key`, or one {KEY} in `file_name`")
        return self
