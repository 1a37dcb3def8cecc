from typing import Annotated

import typer

from heat_rollups.cli.options import FromOption, KeysOption, MeasurementOption, OutputOption, ToOption


def run(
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
    from heat_rollups.pipeline.billing.current import make_current
    from heat_rollups.pipeline.billing.holds import holds
    from heat_rollups.pipeline.billing.review_sheet import review_lines, review_table
    from heat_rollups.pipeline.billing.rulings import idle_rulings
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
