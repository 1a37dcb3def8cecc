"""This module checks the store: its files against the manifest, its tiers against raw, and raw against the source."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from heat_rollups.config.project import AlertsConfig
from heat_rollups.core.arrays.hashing import RowHasher
from heat_rollups.core.arrays.tables import align, spread, values, with_columns
from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.core.readings.deliveries import is_pulled
from heat_rollups.core.time.spans import Span, join_spans
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.build import Watch, build, unwatched
from heat_rollups.pipeline.engine.gate import unsealed
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake.land import stored_log
from heat_rollups.pipeline.intake.pull import read_source
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.project.forgotten import forgotten
from heat_rollups.pipeline.steps.raw import PulledRaw
from heat_rollups.pipeline.steps.restatements import differences
from heat_rollups.store.edit import Edit
from heat_rollups.store.files import CorruptFile
from heat_rollups.store.manifest import IS_COMPLETE, Partition, Stale
from heat_rollups.store.store import Store

_SHOWN_PER_STEP = 10


def verify(project: Pipeline, span: Span, *, source: bool = False, watch: Watch = unwatched) -> list[str]:
    """Check the store within `span`, and return a line for each thing that is wrong."""
    sources = project.graph.of_kind(PulledRaw) if source else []
    if source and not sources:
        raise UserError("--source needs a measurement with a `source`; this project takes files only")
    problems = list(check_files(project, span)) or list(check_tiers(project, span, watch))
    return problems + [problem for raw in sources for problem in check_source(raw, span, watch)]


def check_files(project: Pipeline, span: Span) -> Iterator[str]:
    """Read every file, and have the partitions of those that are not as written rebuilt."""
    store, hasher = project.store, RowHasher()

    def check(item: tuple[str, list[Partition]]) -> str | None:
        name, users = item
        try:
            table = store.read_file(name)
            edges = np.array([(user.first_row, user.first_row + user.rows) for user in users], int).reshape(-1)
            if edges.max(initial=0) > table.num_rows or hasher.stretches(table, edges)[::2] != [u.hash for u in users]:
                store.report_corrupt(name)
                raise CorruptFile(name, store.files.path(name), "its rows are not those that were written")
        except CorruptFile as error:
            held = f", of {project.show_span(Span(users[0].start, users[-1].end))}" if users else ""
            return f"{error}{held}"
        if any(user.stale == Stale.CORRUPT for user in users) and not store.read_only:
            store.change(lambda edit: _clear_corrupt(edit, project, users))
        return None

    for step in store.step_names():
        partitions = store.partitions(step, span)
        stored = sorted((part for part in partitions if part.file), key=lambda part: (part.file, part.start))
        users = {str(name): list(group) for name, group in groupby(stored, lambda part: part.file)}
        users |= {part.carry_file: [] for part in partitions if part.carry_file}
        yield from filter(None, map_threaded(check, users.items()))


def _clear_corrupt(edit: Edit, project: Pipeline, restored: list[Partition]) -> None:
    name = restored[0].step
    now = edit.partitions(name, Span(restored[0].start, restored[-1].end))
    # Its inputs, if it has any, may have changed while it was marked.
    restored = [part._replace(stale=None) for part in now if part.file == restored[0].file]
    edit.put(restored)
    if project.graph.is_derived(name):
        edit.mark_stale(name, [part.span for part in restored], Stale.INPUT)


def check_tiers(project: Pipeline, span: Span, watch: Watch = unwatched) -> Iterator[str]:
    """Rebuild the span from raw in a scratch copy of the manifest, and compare.

    Nothing stored in the span is trusted, unless it is sealed or its recipe cannot be repeated.
    """
    with TemporaryDirectory() as folder:
        scratch = Pipeline(project.root, project.config.model_copy(update={"alerts": AlertsConfig()}), project.clock)
        scratch.store = project.store.branch(Path(folder))
        steps = [step for step in scratch.graph.steps.values() if step.inputs and not step.publishes]
        steps = [step for step in steps if step.grain != "month"]  # which store no rows, and are read from the days
        before = {step: _repeatable(step, span) for step in steps}
        for stored in before.values():
            doubted = [part._replace(stale=Stale.INPUT, carry_file=None, carry_hash=None) for part in stored]
            scratch.store.change(partial(Edit.put, records=doubted))
        for step in (step for step in steps if not step.internal):
            spans = join_spans(part.span for part in before[step])
            advance = watch(step, spans)
            for built in spans:
                try:
                    build(step, built, advance=advance)
                except UserError as error:
                    yield f"{step.name} could not be recomputed: {error}"
            # Hours are cut from the scan whenever they are read, so its rows must be right too.
            for part in (*step.internal_inputs, step):
                yield from _compare(part, before[part], scratch.store, span, project.store)
        scratch.store.manifest.close()


def _repeatable(step: Step, span: Span) -> list[Partition]:
    store = step.project.store
    stored = store.partitions(step.name, unsealed(store, step, span))
    repeatable = {digest for digest in {part.settings for part in stored} if step.recipes.can_repeat(digest)}
    return [part for part in stored if part.settings in repeatable]


def _compare(step: Step, before: list[Partition], scratch: Store, span: Span, stored: Store) -> Iterator[str]:
    """Yield a line for each partition whose stored rows differ from the recomputed. `step` is the scratch project's."""

    def has_same_figures(old: Partition, new: Partition) -> bool:
        """Return whether two partitions agree, apart from 0 and -0, since either may be stored as an extreme."""
        if old.hash == new.hash or not old.file:
            return old.hash == new.hash
        return _hash_without_signed_zeros(stored.read([old])) == _hash_without_signed_zeros(scratch.read([new]))

    after = {part.start: part for part in scratch.partitions(step.name, span)}
    wrong = [old for old in before if not has_same_figures(old, after[old.start])]
    for old in wrong[:_SHOWN_PER_STEP]:
        where = f"{step.name} {step.project.show_span(old.span)}"
        if old.stale:
            yield f"{where} is waiting for repair, since {old.stale}"
            continue
        rows, recomputed = step.read(stored, [old]), step.read(scratch, [after[old.start]])
        numbers = [field.name for field in list(recomputed.schema)[2:] if pa.types.is_primitive(field.type)]
        found = differences(rows, recomputed, numbers).to_pylist() if numbers else []
        example = ", such as {column} of {key}: stored {old}, recomputed {new}".format(**found[0]) if found else ""
        yield f"{where} differs from raw{example}"
    if len(wrong) > _SHOWN_PER_STEP:
        yield f"{step.name}: and {len(wrong) - _SHOWN_PER_STEP:,} more partitions"


def _hash_without_signed_zeros(rows: pa.Table) -> str:
    floats = [field.name for field in rows.schema if field.type == pa.float64()]
    return RowHasher().whole(with_columns(rows, {name: values(rows, name) + 0.0 for name in floats}))


def check_source(raw: RawStep, span: Span, watch: Watch = unwatched) -> Iterator[str]:
    """Yield a line for the source's readings in complete hours that raw lacks, or holds with another value."""
    project, store = raw.project, raw.project.store
    spans = store.spans(raw.name, unsealed(store, raw, span), IS_COMPLETE)
    advance = watch(raw, spans)
    for answer in (answer for complete in spans for answer in read_source(raw, complete)):
        log, readings = stored_log(raw, answer.span), forgotten(store).keep_out(answer.readings)
        pairs, (held, there) = align(log, readings)
        lacking = ~np.isin(there, held)
        changed = np.zeros(len(there), bool)
        for name in raw.columns:
            # A value that a file has corrected is not compared: only what the source itself said last.
            pulled = is_pulled(log) & ~np.isnan(values(log, name))
            said, says = (
                spread(values(log, name)[pulled], held[pulled], pairs.num_rows)[there],
                values(readings, name),
            )
            changed |= ~lacking & ~np.isnan(says) & (said != says)
        for marked, what in ((lacking, "lacks"), (changed, "has an earlier value for")):
            if marked.any():
                first = readings.filter(marked).sort_by("time").slice(0, 1).to_pylist()[0]
                example = f"{first['key']} at {project.calendar.local(first['time']):%Y-%m-%d %H:%M:%S}"
                yield f"{raw.name} {what} {marked.sum():,} of the source's readings, such as {example}"
        advance(answer.span)
