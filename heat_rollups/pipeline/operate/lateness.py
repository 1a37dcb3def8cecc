"""This module measures how late a measurement's readings arrive, and says what follows for its offset."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from heat_rollups.config.fields import format_duration
from heat_rollups.config.measurements import ARRIVAL_FIELD
from heat_rollups.core.arrays.tables import concat, key_codes, values
from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.core.readings import lateness
from heat_rollups.core.time.spans import DAY, SECOND, Span
from heat_rollups.core.words import and_more
from heat_rollups.errors import UserError
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.operate.freshness import sampled_lags
from heat_rollups.pipeline.project.editing import needed_settings
from heat_rollups.pipeline.project.project import Project

FRESHNESS_LAG = "freshness lag"
_SAMPLE_ROWS = 250_000
_ROWS_KEPT_IN_MEMORY = 8_000_000
_NAMED_AT_MOST = 5


@dataclass
class LatenessFinding:
    """A finding is a measurement's lateness. `profile` omits imports and skewed clocks, and `late_points` does not."""

    raw: RawStep
    basis: str | None = None
    profile: lateness.Profile | None = None
    late_points: int | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def status(self) -> str:
        return lateness.status(self.profile.p99_s, self.raw.offset) if self.profile else "no data"

    def row(self) -> dict[str, str | float | None]:
        profile = self.profile
        return {
            "measurement": self.raw.measurement,
            "p50_s": profile.p50_s if profile else None,
            "p99_s": profile.p99_s if profile else None,
            "p999_s": profile.p999_s if profile else None,
            "offset_s": self.raw.offset // SECOND,
            "recommended_s": profile.recommended // SECOND if profile else None,
            "late_points": self.late_points,
            "status": self.status,
            "basis": self.basis,
            "points": profile.count if profile else 0,
        }


def last_day(project: Project) -> Span:
    now = project.clock()
    return Span(now - DAY, now + 1)


def measure(raw: RawStep, span: Span) -> LatenessFinding:
    """Measure the lateness of the stored readings that were taken in `span`."""
    finding = LatenessFinding(raw)
    _measure_arrivals(finding, span)
    if not finding.basis:
        _measure_freshness(finding, span)
    if finding.profile:
        finding.notes += _advice(raw, finding.profile)
    return finding


def _measure_arrivals(finding: LatenessFinding, span: Span) -> None:
    raw = finding.raw
    rows = sum(hour.rows for hour in raw.project.store.partitions(raw.name, span))
    if not rows:
        return
    # A sample shows what to set aside; then every reading is tallied. A long span is read twice rather than held.
    held = list(_stamped(raw, span)) if rows <= _ROWS_KEPT_IN_MEMORY else None
    sample = _sample(held or _stamped(raw, span), _SAMPLE_ROWS / rows)
    if not sample.num_rows:
        return
    codes, names = key_codes(sample)
    imports, skewed = lateness.find_distortions(values(sample, "time"), codes, values(sample, "lateness_s"))
    skewed_names = [names[code].as_py() for code in skewed]
    count = partial(_count, imports=imports, skewed=skewed_names, offset=raw.offset)
    tallied, late, imported = lateness.tally(np.empty(0)), 0, 0
    for piece in held or _stamped(raw, span):
        tallies, lates, importeds = zip(*map_threaded(count, piece.to_batches()), strict=True)
        tallied, late, imported = lateness.merge([tallied, *tallies]), late + sum(lates), imported + sum(importeds)
    finding.basis, finding.profile, finding.late_points = ARRIVAL_FIELD, lateness.profile(tallied), late
    if imported:
        finding.notes.append(
            f"left out {imported:,} readings that came in a one-off import at {raw.project.show(imports[0].start)}; "
            "if such deliveries are regular, measure a week or more with --from"
        )
    if skewed:
        more = and_more(skewed, _NAMED_AT_MOST)
        finding.notes.append(f"left out for a clock that seems wrong: {', '.join(skewed_names[:_NAMED_AT_MOST])}{more}")


def _stamped(raw: RawStep, span: Span) -> Iterator[pa.Table]:
    """Yield `time`, `key` and `lateness_s` of the readings with an arrival time, in pieces that are not empty."""

    def with_lateness(batch: pa.RecordBatch) -> pa.RecordBatch:
        times = values(batch, "time")
        lateness_s = lateness.lateness_of(times, values(batch, ARRIVAL_FIELD))
        wanted = ~np.isnan(lateness_s) & (times >= span.start) & (times < span.end)
        batch = batch.select(["time", "key"]).append_column("lateness_s", pa.array(lateness_s))
        return batch if wanted.all() else batch.filter(wanted)

    for piece in raw.project.store.scan(raw.name, span, ["time", "key", ARRIVAL_FIELD]):
        if batches := [batch for batch in map_threaded(with_lateness, piece.to_batches()) if batch.num_rows]:
            yield pa.Table.from_batches(batches)


def _sample(pieces: Iterable[pa.Table], share: float) -> pa.Table:
    chance, taken = np.random.default_rng(0), []
    for batch in (batch for piece in pieces for batch in piece.to_batches()):
        if share < 1:
            batch = batch.take(chance.integers(batch.num_rows, size=int(np.ceil(batch.num_rows * share))))
        taken.append(pa.Table.from_batches([batch]))
    return concat(taken)


def _count(
    batch: pa.RecordBatch, imports: list[Span], skewed: list[str], offset: int
) -> tuple[lateness.Tally, int, int]:
    """Return a batch's tally, how many of its readings were later than the offset, and how many were imported."""
    lateness_s = values(batch, "lateness_s")
    aside = imported = lateness.arrived_during(imports, values(batch, "time"), lateness_s)
    if skewed:
        keys = batch["key"]
        aside = imported | np.isin(keys.dictionary.to_pylist(), skewed)[keys.indices.to_numpy()]
    late = np.count_nonzero(lateness_s > offset / SECOND)
    return lateness.tally(lateness_s[~aside] if aside.any() else lateness_s), int(late), int(imported.sum())


def _measure_freshness(finding: LatenessFinding, span: Span) -> None:
    raw = finding.raw
    finding.profile = lateness.profile(lateness.tally(sampled_lags(raw, span)))
    if finding.profile:
        finding.basis = FRESHNESS_LAG
        finding.notes.append(
            f"no `{ARRIVAL_FIELD}`, so this is freshness lag, a coarser figure: "
            "it includes the wait between readings, and misses stragglers"
        )
    elif any(hour.rows for hour in raw.project.store.partitions(raw.name, span)):
        finding.notes.append(
            f"its readings have no `{ARRIVAL_FIELD}` in Unix seconds; "
            "add that field, or leave `heat-rollups serve` running to sample freshness lag"
        )
    else:
        finding.notes.append("no readings are stored for this time; choose other days with --from and --to")


def _advice(raw: RawStep, profile: lateness.Profile) -> Iterator[str]:
    recommended = format_duration(profile.recommended)
    if profile.heavy_tail:
        yield f"heavy tail: 1 reading in 1,000 is {profile.p999_s:g} s late or more, and reaches its window by repair"
    settings = needed_settings(raw.config, profile.recommended)
    if settings is None:
        yield f"an offset of {recommended} is longer than it can have; late readings reach their windows by repair"
    elif "every" in settings:
        yield f"`every` must grow to {format_duration(settings['every'])} too, since it must exceed the offset"
    try:
        retention = raw.retention()
    except UserError as error:
        yield f"the source's retention could not be checked: {error}"
        return
    needed = (settings or {}).get("every", raw.config.every) + max(profile.recommended, int(profile.p999_s) * SECOND)
    if retention is not None and retention <= needed:
        yield (
            f"the source's retention ({format_duration(retention)}) is too short: readings can expire "
            f"before they are read; keep them for well over {format_duration(needed)}"
        )
