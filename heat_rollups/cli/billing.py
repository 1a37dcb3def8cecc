"""The commands of a month's run: `review`, `explain`, `close` and `reopen`."""

from typing import Annotated

import typer

from heat_rollups.cli.options import (
    FromOption,
    KeysOption,
    MeasurementOption,
    MonthArgument,
    OutputOption,
    ToOption,
    parse_day,
)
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


def run_review(
    first: FromOption = None,
    last: ToOption = None,
    keys: KeysOption = None,
    measurement: MeasurementOption = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV instead of a table.")] = False,
    output: OutputOption = None,
) -> None:
    """List the meters that cannot be invoiced, why, and how to release each."""
    from heat_rollups.cli.progress import say
    from heat_rollups.connectors.files.write import check_ending, write_table
    from heat_rollups.pipeline.billing.answers import Answers
    from heat_rollups.pipeline.billing.current import idle_rulings, make_current
    from heat_rollups.pipeline.billing.holds import holds
    from heat_rollups.pipeline.billing.review_sheet import review_lines, review_table
    from heat_rollups.pipeline.engine.gate import unrepeatable
    from heat_rollups.pipeline.export import day_span
    from heat_rollups.pipeline.graph import Pipeline
    from heat_rollups.pipeline.steps.cascade import DailyStep

    check_ending(output)
    project = Pipeline.open()
    daily, span = project.graph.only(DailyStep, measurement), day_span(project, first, last)
    make_current(daily)
    found = holds(daily, span, keys or ())
    answers = Answers(daily, found)
    if csv or output:
        write_table(review_table(daily, found, answers), output)
        if found and (preparation := answers.preparation()):
            say(":\n".join(preparation))
    elif found:
        print("\n".join(review_lines(daily, found, answers)))
    if not found:
        say("No meter is held." if project.store.first(daily.name, span) else "No such day has been built.")
    for older in unrepeatable(project.store, daily, span)[:1]:
        say(
            f"Earlier rules built {project.show_span(older)}, and doubted less; `heat-rollups status` says what to run."
        )
    for sentence in idle_rulings(daily):
        say(f"{sentence}.")


def run_explain(
    key: Annotated[str, typer.Argument(help="The meter.")],
    when: Annotated[str, typer.Argument(help="The local day as YYYY-MM-DD, or a month as YYYY-MM.")],
    measurement: MeasurementOption = None,
) -> None:
    """Show how a meter's day or month came to its figure."""
    from heat_rollups.pipeline.billing.closing import parse_month
    from heat_rollups.pipeline.billing.explain import explain
    from heat_rollups.pipeline.export import day_span
    from heat_rollups.pipeline.graph import Pipeline
    from heat_rollups.pipeline.steps.cascade import DailyStep

    project = Pipeline.open()
    span = parse_month(project, when) if when.count("-") == 1 else day_span(project, parse_day(when), parse_day(when))
    sections = explain(project.graph.only(DailyStep, measurement), key, span)
    print("\n\n".join("\n  ".join([heading, *lines]) for heading, lines in sections.items()))


def run_close(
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


def run_reopen(month: MonthArgument, measurement: MeasurementOption = None) -> None:
    """Take back the latest close, before its invoices have gone out."""
    from heat_rollups.pipeline.billing.closing import parse_month, reopen_month
    from heat_rollups.pipeline.graph import Pipeline
    from heat_rollups.pipeline.steps.cascade import DailyStep

    project = Pipeline.open()
    daily = project.graph.only(DailyStep, measurement)
    trace = reopen_month(daily, parse_month(project, month))
    counters = daily.config.counters.items()
    totals = "".join(f", {quantity(trace.totals[f'{name}_to_invoice'], each.unit or name)}" for name, each in counters)
    say(f"Reopened {month} (closed on {project.show(trace.closed_at)}{totals}).")
    say("Withdraw any invoices that were made from that close. `heat-rollups export closes` keeps a trace of it.")
