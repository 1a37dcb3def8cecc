from heat_rollups.cli.options import MeasurementOption, MonthArgument
from heat_rollups.cli.progress import say
from heat_rollups.core.words import quantity


def run(month: MonthArgument, measurement: MeasurementOption = None) -> None:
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
