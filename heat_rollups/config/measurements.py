"""The [measurements.*] tables."""

from collections import Counter as Tally
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, PositiveFloat, PositiveInt, Tag, field_validator, model_validator

from heat_rollups.config.fields import Duration, Kept, Model, Name, duration, format_duration, parse_duration
from heat_rollups.config.influxdb import InfluxSourceConfig
from heat_rollups.config.publishing import Targets

ARRIVAL_FIELD = "ingest_ts"
_RESERVED_FIELDS = ("time", "key", "delivery", ARRIVAL_FIELD)
_TIER_COLUMNS = (
    "time",
    "key",
    "coverage",
    "reading_count",
    "event_count",
    "final",
    "reason",
    "meters",
    "meters_missing",
)
_COUNTER_PARTS = (
    *("sum", "estimated", "doubted", "open", "close", "step", "peak"),
    *("coverage", "final", "events", "invoiced", "difference", "first", "first_at", "last", "last_at"),
    *("unread", "invoiced_unread", "carried", "to_invoice", "supplied", "loss"),
    *("shortfall", "guessed", "shared", "since", "until"),
)
_GAUGE_PARTS = ("mean", "min", "max", "count", "weight", "total", "first", "last", "before")
_HOUR = parse_duration("1h")

Method = Literal["mean", "sum", "min", "max", "count", "first", "last"]


class SimulatorConfig(Model):
    type: Literal["simulator"]
    model: Literal["heat", "soil", "gps"] = "heat"
    meters: PositiveInt | None = None
    seed: int = 1
    faults: bool = True
    every: Duration | None = None


class Validity(Model):
    """Validity says which of a field's values count as missing."""

    valid: tuple[float, float] | None = None
    missing: tuple[float, ...] = ()

    @field_validator("missing", mode="before")
    @classmethod
    def _allow_one_value(cls, given: Any) -> Any:
        return [given] if isinstance(given, int | float) else given

    @field_validator("valid")
    @classmethod
    def _check_order(cls, valid: tuple[float, float] | None) -> tuple[float, float] | None:
        if valid and valid[0] > valid[1]:
            raise ValueError(f"write the lowest value first: [{valid[1]:g}, {valid[0]:g}]")
        return valid


class Counter(Validity):
    field: str
    unit: str = ""
    serial: str = ""  # the field with the meter's serial number
    max_rate: PositiveFloat | None = None
    rollover: PositiveFloat | None = None


def interval_fields(field: str) -> tuple[str, str]:
    """Return the raw columns of a counter's interval values: the quantity used, and the interval's length in seconds.

    Such a reading is timed one second before its interval ends, so that it lies in the last hour that it covers.
    """
    return f"{field}.used", f"{field}.seconds"


class Gauge(Validity):
    field: str = ""
    difference: tuple[Name, Name] | None = None  # in place of a field: one gauge minus another
    ratio: tuple[Name, Name] | None = None  # in place of a field: what one counter used over what another did
    count: Name | None = None
    weight: Name = "count"  # or "time", or a counter's name

    @model_validator(mode="after")
    def _check_origin(self) -> Self:
        if sum(map(bool, (self.field, self.difference, self.ratio))) != 1:
            raise ValueError(
                'give it a `field`, the `difference` of two gauges or the `ratio` of two counters, as in ["a", "b"]'
            )
        if self.ratio and (others := sorted(self.model_fields_set & {"count", "weight", "valid", "missing"})):
            raise ValueError(f"a `ratio` is weighted by its second counter, and has no `{others[0]}`")
        return self


class Ratio(Model):
    """A ratio is the use of the counter `of`, minus that of `less`, divided by that of `per`."""

    of: str
    less: str | None = None
    per: str


class WindowedField(Validity):
    fn: Method | None = None


class _Measurement(Model):
    key: str = Field(min_length=1)
    offset: Duration = duration("5m")
    lookback: Duration | None = None
    keep_raw: Kept = None
    source: Annotated[InfluxSourceConfig | SimulatorConfig, Field(discriminator="type")] | None = None

    @property
    def field_names(self) -> tuple[str, ...]:
        raise NotImplementedError

    @model_validator(mode="after")
    def _check_field_names(self) -> Self:
        if not self.field_names:
            raise ValueError("it has no fields; add `counters` or `gauges`, or `fields` with a `window`")
        if self.key == "time":
            raise ValueError("`key` names the column that tells meters apart; it cannot be `time`")
        for name in self.field_names:
            if name in (*_RESERVED_FIELDS, self.key):
                raise ValueError(f"a field cannot be named `{name}`; rename it, and map it with `ingest --column`")
        return self


class CascadeMeasurement(_Measurement):
    """A cascade measurement has counters and gauges, which are rolled up into hours and then days."""

    daily_offset: Duration = duration("45m")
    max_gap: Duration = duration("90m")
    gaps: Literal["fleet", "line"] = "fleet"
    keep_hours: Kept = None
    counters: dict[Name, Counter] = Field(default_factory=dict)
    gauges: dict[Name, Gauge] = Field(default_factory=dict)
    publish: dict[Literal["hourly", "daily", "monthly", "invoices"], Targets] = Field(default_factory=dict)

    @property
    def every(self) -> int:
        return _HOUR

    @property
    def targets(self) -> list[Targets]:
        return list(self.publish.values())

    @property
    def ratios(self) -> dict[str, Ratio]:
        """Return the gauges that come from counters: each `ratio`, and each `difference` of two with one divisor."""
        plain = {name: gauge.ratio for name, gauge in self.gauges.items() if gauge.ratio}
        found = {name: Ratio(of=of, per=per) for name, (of, per) in plain.items()}
        for name, gauge in self.gauges.items():
            one, other = (plain.get(part) for part in gauge.difference or ("", ""))
            if one and other and one[1] == other[1]:
                found[name] = Ratio(of=one[0], less=other[0], per=one[1])
        return found

    @property
    def read_gauges(self) -> dict[str, Gauge]:
        """Return the gauges that come from readings, which are all but the `ratios`."""
        return {name: gauge for name, gauge in self.gauges.items() if name not in self.ratios}

    @property
    def field_names(self) -> tuple[str, ...]:
        fields = [counter.field for counter in self.counters.values()] + [gauge.field for gauge in self.gauges.values()]
        return tuple(dict.fromkeys(filter(None, [*fields, *(counter.serial for counter in self.counters.values())])))

    @model_validator(mode="after")
    def _check_offsets_and_names(self) -> Self:
        if self.offset >= _HOUR:
            raise ValueError("`offset` must be under 1h; readings that come later than it are repaired in any case")
        if not self.offset <= self.daily_offset < 24 * _HOUR:
            raise ValueError(f"`daily_offset` must be from `offset` ({format_duration(self.offset)}) to under 24h")
        if self.keep_hours and not (self.keep_raw and self.keep_raw <= self.keep_hours):
            raise ValueError(
                "`keep_hours` needs a `keep_raw` that is no longer, since hours go only after their readings"
            )
        counts = [gauge.count or f"{name}_count" for name, gauge in self.gauges.items()]
        for name, uses in Tally([*self.counters, *self.gauges, *counts, "reading_count", "final", self.key]).items():
            if uses > 1:
                raise ValueError(f"`{name}` names two things; give each counter, gauge and `count` its own name")
        return self

    @model_validator(mode="after")
    def _check_months(self) -> Self:
        for name in self.publish.keys() & {"monthly", "invoices"}:
            if self.publish[name].influxdb or not self.counters:
                raise ValueError(f"`publish.{name}` takes only a `folder`, and needs a measurement with a counter")
        return self

    @model_validator(mode="after")
    def _check_column_names(self) -> Self:
        owners: dict[str, str] = {}
        for name, owner in self._list_columns():
            if name in owners:
                raise ValueError(f"`{name}` names two things, {owners[name]} and {owner}; rename one of them")
            owners[name] = owner
        return self

    def _list_columns(self) -> Iterator[tuple[str, str]]:
        """Yield every column of the scan, the tiers and the statement, shown or not, with what it belongs to."""
        yield from ((name, "a column that every tier has") for name in _TIER_COLUMNS)
        if self.key != "key":
            yield self.key, "the `key`"
        for name in self.counters:
            yield from ((f"{name}_{part}", f"a column of counter `{name}`") for part in _COUNTER_PARTS)
        for name, gauge in self.gauges.items():
            yield from ((f"{name}_{part}", f"a column of gauge `{name}`") for part in _GAUGE_PARTS)
            if gauge.count and gauge.count != f"{name}_count":
                yield gauge.count, f"the `count` of gauge `{name}`"

    @model_validator(mode="after")
    def _check_gauges(self) -> Self:
        weights = ["count", "time", *self.counters]
        measured = [name for name, gauge in self.gauges.items() if gauge.field]
        for name, gauge in self.gauges.items():
            if weights.count(gauge.weight) != 1 and "weight" in gauge.model_fields_set:
                choices = ", ".join(weight for weight in weights if weights.count(weight) == 1)
                raise ValueError(f"gauge `{name}` cannot be weighted by `{gauge.weight}`; choose among {choices}")
            if not set(gauge.ratio or ()) <= set(self.counters):
                raise ValueError(f"the `ratio` of `{name}` must name two of the counters {', '.join(self.counters)}")
            if name not in self.ratios and not set(gauge.difference or ()) <= set(measured):
                choices = f"two of the gauges {', '.join(measured)}, or two ratios over one counter"
                raise ValueError(f"the `difference` of `{name}` must name {choices}")
        return self


class WindowedMeasurement(_Measurement):
    """A windowed measurement has fields that are reduced over windows of an hour or less."""

    fields: dict[str, WindowedField]
    every: Duration = duration("1h")
    window: Duration
    fn: Method = "mean"
    publish: Targets | None = None

    @field_validator("fields", mode="before")
    @classmethod
    def _allow_plain_names(cls, given: Any) -> Any:
        return {str(name): {} for name in given} if isinstance(given, list) else given

    @property
    def field_names(self) -> tuple[str, ...]:
        return tuple(self.fields)

    @property
    def counters(self) -> dict[str, Counter]:
        return {}

    @property
    def targets(self) -> list[Targets]:
        return [self.publish] if self.publish else []

    @model_validator(mode="after")
    def _check_cadence(self) -> Self:
        every, window, offset = (format_duration(value) for value in (self.every, self.window, self.offset))
        if not self.window or _HOUR % self.window:
            raise ValueError(f"`window` is {window}, but it must divide an hour, as 30s, 1m, 5m, 15m and 1h do")
        if not self.every or (_HOUR % self.every and (self.every % _HOUR or 24 * _HOUR % self.every)):
            raise ValueError(f"`every` is {every}, but it must divide an hour, or be whole hours that divide a day")
        if self.every % self.window:
            raise ValueError(f"`every` ({every}) must be a whole number of windows ({window})")
        if self.offset >= self.every:
            raise ValueError(
                f"`offset` ({offset}) must be shorter than `every` ({every}); lengthen `every`, or shorten `offset`"
            )
        return self


def _kind(given: Any) -> str:
    if isinstance(given, dict):
        windowed = given.keys() & {"fields", "window", "fn"} and not given.keys() & {"counters", "gauges"}
        return "<windowed>" if windowed else "<cascade>"
    return "<windowed>" if isinstance(given, WindowedMeasurement) else "<cascade>"


Measurement = Annotated[
    Annotated[CascadeMeasurement, Tag("<cascade>")] | Annotated[WindowedMeasurement, Tag("<windowed>")],
    Discriminator(_kind),
]
