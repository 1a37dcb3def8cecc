from typing import Annotated

import typer

from heat_rollups.cli.options import MeasurementOption, MonthArgument
from heat_rollups.cli.progress import say
from heat_rollups.core.words import and_more, counted, quantity

_METERS_NAMED = 20
_PARTS = {
    "carried": "Carried from earlier months: {}, for {}.",
    "invoiced_unread": "Estimated: {}, for {} that later readings or your answers will true up.",
    "doubted": "In doubt, and not invoiced until you rule on it: {}, for {}.",
}
_NOT_ESTIMATED = {
    "unread": "Probably used since the last reading, and not invoiced without --estimate: {}, for {}.",
    "shortfall": "Probably used but not counted, and not invoiced without --estimate: {}, for {}.",
}


def run(
    month: MonthArgument,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="Also invoice what unread and stuck meters have probably used.")
    ] = False,
    measurement: MeasurementOption = None,
) -> None:
    """Freeze what a month invoices, with the differences of earlier months. Later changes go to the next close."""
    import numpy as np
    import pyarrow.compute as pc

    from heat_rollups.core.arrays.tables import values
    from heat_rollups.pipeline.billing.closing import close_month, dropped_counters, parse_month, skipped_months
    from heat_rollups.pipeline.billing.holds import held_sentence
    from heat_rollups.pipeline.graph import Pipeline
    from heat_rollups.pipeline.steps.cascade import DailyStep

    project = Pipeline.open()
    daily, span = project.graph.only(DailyStep, measurement), parse_month(project, month)
    rows, holds = close_month(daily, span, estimate=estimate)
    units = {name: counter.unit or name for name, counter in daily.config.counters.items()}
    totals = [quantity(values(rows, f"{name}_to_invoice").sum(), unit) for name, unit in units.items()]
    say(f"Closed {month}: {', '.join([counted(rows.num_rows, 'meter'), *totals])}.")
    for part, sentence in (_PARTS if estimate else _PARTS | _NOT_ESTIMATED).items():
        for name, unit in units.items():
            figure = np.nan_to_num(values(rows, f"{name}_{part}"))
            if meters := int(np.count_nonzero(figure)):
                total = quantity(figure.sum(), unit, sign="+" if part == "carried" else "")
                say(sentence.format(total, counted(meters, "meter")))
    if keys := rows.filter(pc.invert(rows["final"]))[daily.key_column].to_pylist():
        named = ", ".join(keys[:_METERS_NAMED]) + and_more(keys, _METERS_NAMED)
        say(f"Provisional: {named}. The statement's `reason` says why, and the next close takes up what changes.")
    for name in dropped_counters(daily, span):
        say(f"`{name}` was invoiced earlier, but no counter has its name or field now, so nothing is carried for it.")
    if skipped := skipped_months(daily, span):
        say(f"Not closed, and so not invoiced: {', '.join(skipped)}.")
    if held := held_sentence(holds):
        say(held)
