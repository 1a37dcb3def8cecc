"""The base model and the value types that every section of the configuration shares."""

import re
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, PlainSerializer, model_validator

_SECONDS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_NANOSECONDS = 1_000_000_000


class Model(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", validate_default=True, defer_build=True, ser_json_inf_nan="constants"
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                close = get_close_matches(key.lower(), cls.model_fields, n=1)
                mend = f"did you mean `{close[0]}`?" if close else f"the keys here are {', '.join(cls.model_fields)}"
                raise ValueError(f"unknown key `{key}`; {mend}")
        return given


def parse_duration(text: Any) -> int:
    """Return the nanoseconds in a text such as "90s", "14m" or "1h30m"."""
    if not isinstance(text, str) or not re.fullmatch(r"\s*(\d+\s*(d|h|min|m|s)\s*)+", text.lower()):
        raise ValueError(
            f'{text!r} is not a duration; write it in quotes with a unit, as in "90s", "5m", "1h" or "35d"'
        )
    parts = re.findall(r"(\d+)\s*([dhms])", text.lower())
    return sum(int(amount) * _SECONDS[unit] for amount, unit in parts) * _NANOSECONDS


def format_duration(nanoseconds: int) -> str:
    """Write a duration in the largest unit that holds its whole seconds exactly."""
    seconds = nanoseconds // _NANOSECONDS
    unit = next(unit for unit, size in _SECONDS.items() if seconds % size == 0) if seconds else "s"
    return f"{seconds // _SECONDS[unit]}{unit}"


def _check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
        raise ValueError(f"{name!r} cannot name an asset or a column; use a letter, then letters, digits and _")
    return name


def _check_variable(name: str) -> str:
    if not (name.isascii() and name.isidentifier()):
        raise ValueError('give the name of an environment variable, as in "MY_SECRET", and put the secret in that')
    return name


Duration = Annotated[int, BeforeValidator(parse_duration), PlainSerializer(format_duration)]
Name = Annotated[str, AfterValidator(_check_name)]
Variable = Annotated[str, AfterValidator(_check_variable)]


def duration(text: str) -> Any:
    """Return the default of a `Duration` field, written as the user would write it."""
    return text


def _at_least_a_day(length: int) -> int:
    if length < parse_duration("1d"):  # "13m" is minutes, though it may be meant as months
        raise ValueError('write a time of a day or more, such as "400d"')
    return length


Kept = Annotated[Duration, AfterValidator(_at_least_a_day)] | None
"""This says how long something is kept. None means for ever."""
