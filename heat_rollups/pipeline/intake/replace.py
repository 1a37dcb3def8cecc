"""This module drops the stored readings that have been deleted at the source."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.config.fields import format_duration
from heat_rollups.core.arrays.tables import align
from heat_rollups.core.readings.deliveries import is_pulled
from heat_rollups.core.time.spans import Span
from heat_rollups.errors import UserError
from heat_rollups.pipeline.intake.land import stored_log
from heat_rollups.pipeline.intake.pull import pull, read_source
from heat_rollups.pipeline.intake.raw import RawStep


def count_deleted(raw: RawStep, span: Span, keys: Sequence[str]) -> int:
    """Return how many stored readings came from the source and are no longer there."""
    _refuse_expired(raw, span)
    deleted = 0
    for answer in read_source(raw, span):
        log = stored_log(raw, answer.span)
        if log.num_rows:
            deleted += align(log.filter(_is_deleted(log, answer.readings, keys)))[0].num_rows
    return deleted


def drop_deleted(raw: RawStep, span: Span, keys: Sequence[str]) -> None:
    _refuse_expired(raw, span)
    pull(raw, span, lambda span: None, partial(_without_deleted, keys=keys))


def _without_deleted(log: pa.Table, at_source: pa.Table, keys: Sequence[str]) -> pa.Table:
    return log.filter(~_is_deleted(log, at_source, keys))


def _is_deleted(log: pa.Table, at_source: pa.Table, keys: Sequence[str]) -> np.ndarray:
    _, (stored, present) = align(log, at_source)
    deleted = is_pulled(log) & ~np.isin(stored, present)
    return deleted & pc.is_in(log["key"], pa.array(keys, pa.string())).to_numpy() if keys else deleted


def _refuse_expired(raw: RawStep, span: Span) -> None:
    project, retention = raw.project, raw.source.retention()
    if retention is not None and span.start < project.clock() - retention:
        first_whole_day = project.show_day(project.calendar.ceil("day", project.clock() - retention))
        raise UserError(
            f"the source keeps `{raw.measurement}` for {format_duration(retention)}, so readings before "
            f"{first_whole_day} may have expired there rather than been deleted; use --from {first_whole_day} or later"
        )
    # A retention that has been lengthened since, or a server that was set up anew, shows only in this way.
    earliest = raw.source.earliest()
    if earliest is None or earliest >= span.end:
        raise UserError(
            f"the source has no reading of `{raw.measurement}` up to {project.show(span.end)}, so these have expired "
            "or been lost there rather than been deleted; to leave readings out, void them in corrections.csv"
        )
