"""This module holds the `metric` decorator, and the definition of a metric that the graph uses."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import ValidationError

from heat_rollups.config.metrics import Declaration
from heat_rollups.config.project import describe_invalid
from heat_rollups.errors import UserError

Function = TypeVar("Function", bound=Callable[..., Any])


class Definition(NamedTuple):
    declaration: Declaration
    load: Callable[[], Callable[..., Any]]  # called only to compute, so that other commands run no metric's code
    stateful: bool
    description: str
    kind: str = "python"
    code: str = ""  # the hash of a Python metric's code


def metric(
    *,
    of: str,
    per: Literal["hour", "day"] | None = None,
    columns: Sequence[str] | None = None,
    where: Mapping[str, Any] | None = None,
    options: Mapping[str, Any] | None = None,
    version: int = 1,
    many: bool = False,
    publish: Mapping[str, str] | None = None,
) -> Callable[[Function], Function]:
    """Make a function in a project's metrics.py or metrics/*.py a metric. It stays a plain function.

    It takes one partition's rows as a frame, and returns a frame. With a parameter `state` it also takes what it kept
    from the partition before (None at first), and returns `(frame, state)`. A parameter `edges` gets the partition's
    start and end. The arguments are read from the file without running it, so they must be plain values.

    of: the rows to read, such as "substation.raw", "substation.hourly" or "substation.daily".
    per: the length of a partition; by default that of `of`.
    columns: the columns to read; by default all.
    where: the meters to read, by their attributes in devices.csv.
    options: keyword arguments for the function.
    version: raise it when something other than the code changes the rows, such as a file that the function reads.
    many: the function can take many partitions in one call, and gives the same rows however they are grouped.
    publish: a `folder` for Parquet files, the `bucket` and `measurement` in InfluxDB, or all three.
    """
    declare(locals())
    return lambda function: function


def declare(arguments: Mapping[str, Any]) -> Declaration:
    """Check the decorator's arguments, and return them as a declaration."""
    try:
        return Declaration.model_validate({name: given for name, given in arguments.items() if given is not None})
    except ValidationError as error:
        raise UserError("; ".join(map(describe_invalid, error.errors()))) from None
