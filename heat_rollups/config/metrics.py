"""The [metrics.*] tables, and the arguments of the `metric` decorator."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Field, JsonValue, Tag, field_validator

from heat_rollups.config.fields import Model
from heat_rollups.config.publishing import Targets


def _as_texts(given: Any) -> Any:
    choices = given if isinstance(given, list | tuple | set) else [given]
    if not choices or any(isinstance(choice, dict | list | None) for choice in choices):
        raise ValueError('give a value or a list of values, as in { district = ["north", "east"] }')
    return sorted({str(choice) for choice in choices})


Where = dict[str, Annotated[tuple[str, ...], BeforeValidator(_as_texts)]]


class _Metric(Model):
    of: str
    where: Where = Field(default_factory=dict)
    publish: Targets | None = None


class RunningTotal(_Metric):
    type: Literal["running_total"]
    restart: Literal["month", "year"] | None = None


class ExponentialFilter(_Metric):
    type: Literal["exponential_filter"]
    alpha: float

    @field_validator("alpha")
    @classmethod
    def _check_alpha(cls, alpha: float) -> float:
        if not 0 <= alpha <= 1:
            raise ValueError(f"it is {alpha:g}, but must be from 0 to 1: it is the weight of the newest reading")
        return alpha


BuiltInMetric = Annotated[
    Annotated[RunningTotal, Tag("<running_total>")] | Annotated[ExponentialFilter, Tag("<exponential_filter>")],
    Discriminator(
        lambda given: f"<{given.get('type') if isinstance(given, dict) else getattr(given, 'type', None)}>",
        custom_error_type="metric_type",
        custom_error_message='it needs type = "running_total" or "exponential_filter"; other metrics go in metrics.py',
    ),
]


class Declaration(_Metric):
    """A declaration says what a metric's function reads, and how it is called."""

    per: Literal["hour", "day"] | None = None
    columns: tuple[str, ...] | None = None
    options: dict[str, JsonValue] = Field(default_factory=dict)
    version: int = 1
    many: bool = False
