"""This module words what the UI says about an asset, and on the page of each of its partitions."""

import math
from typing import Any

import orjson

from heat_rollups.core.time.spans import Span, join_spans
from heat_rollups.core.words import counted
from heat_rollups.pipeline.engine.gate import outdated
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.steps.cascade import DailyStep, HourlyStep
from heat_rollups.store.manifest import Partition

_DIGITS_OF_A_TOTAL = 5
_DECIMALS = 6


def describe_asset(step: Step, end: int | None) -> str:
    """Return an asset's description. The list of assets shows some forty letters, so what it holds comes first."""
    config = step.project.config.measurements[step.measurement]
    counters = (f"{name} in {each.unit}" if each.unit else name for name, each in config.counters.items())
    holds = ""
    if config.counters and isinstance(step, HourlyStep | DailyStep):
        holds = f"{step.name.rpartition('_')[2].capitalize()} {' and '.join(counters)}, by meter. "
    if not step.inputs:
        upkeep = "Materializing reads the source again, if there is one. Files come in through `inbox/` or `ingest`."
    else:
        upkeep = "It is kept up to date by itself. After a changed setting, materialize it together with its inputs."
    if end is not None:
        upkeep += f" The readings end at {step.project.show(end)}, and so do the partitions."
    return f"{holds}{step.description}\n\nA partition is one local {step.grain}. {upkeep}"


def total(step: Step, partition: Partition) -> dict[str, str]:
    """Return metadata on how far the fleet's counters advanced, or none if the partition's figures do not say."""
    config, summary = step.project.config.measurements[step.measurement], orjson.loads(partition.summary)
    amounts = []
    for name, counter in config.counters.items():
        amount = summary.get(f"{name}_{counter.unit}" if counter.unit else name)
        if amount is not None:
            amounts.append(" ".join(filter(None, [_rounded(amount), counter.unit, f"of {name}"])))
    if amounts and (open_rows := summary.get("meters_not_final")):
        amounts.append(f"not final for {open_rows:,} of {counted(summary['meters'], 'meter')}")
    return {"total": "; ".join(amounts)} if amounts else {}


def figures(partition: Partition) -> dict[str, Any]:
    summary = orjson.loads(partition.summary) or {"rows": 0}
    return {name: round(value, _DECIMALS) if isinstance(value, float) else value for name, value in summary.items()}


def outdated_inputs(step: Step, span: Span) -> dict[Step, list[Span]]:
    """Return the outdated spans of each asset behind `step`. Building `step` alone would keep their figures."""
    sources = (source for source in reversed(step.ancestors()) if not source.internal)
    return {source: spans for source in sources if (spans := outdated(step.project.store, source, span))}


def explain_outdated(step: Step, inputs: dict[Step, list[Span]]) -> str:
    project, names = step.project, " and ".join(source.name for source in inputs)
    spans = join_spans(span for spans in inputs.values() for span in spans)
    first, last = project.show_day(spans[0].start), project.show_day(spans[-1].end - 1)
    return (
        f"The {next(iter(inputs)).grain}s behind these figures are outdated: other settings built {names}. "
        f"Materialize {names} too, or run `heat-rollups backfill --from {first} --to {last}`."
    )


def _rounded(amount: float) -> str:
    whole_digits = math.floor(math.log10(abs(amount))) + 1 if amount else 1
    text = f"{amount:,.{max(0, _DIGITS_OF_A_TOTAL - whole_digits)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text
