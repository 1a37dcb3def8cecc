from heat_rollups.cli.progress import Bars, raise_failures, say
from heat_rollups.errors import UserError


def run() -> None:
    """Do once, without Dagster, what the sensors do: take in the inbox, sweep the sources, build what is due."""
    from heat_rollups.pipeline.engine.build import catch_up
    from heat_rollups.pipeline.graph import Pipeline
    from heat_rollups.pipeline.intake.inbox import empty_inbox
    from heat_rollups.pipeline.intake.raw import RawStep
    from heat_rollups.pipeline.operate.housekeeping import collect_garbage, sweep_history
    from heat_rollups.pipeline.operate.problems import ProblemFinder
    from heat_rollups.pipeline.operate.retention import expire
    from heat_rollups.pipeline.steps.raw import PulledRaw

    project = Pipeline.open()
    taken, rejected = empty_inbox(project.graph.of_kind(RawStep))
    for each in taken:
        say(each)
    errors = {f"inbox/rejected/{name}": reason for name, reason in rejected.items()}
    for raw in project.graph.of_kind(PulledRaw):
        try:
            sweep_history(raw)
        except UserError as error:
            errors[raw.name] = str(error)
    with Bars() as bars:
        failed = catch_up(project.graph.assets(), watch=bars.watch)
    try:
        for line in expire(project):
            say(line)
    except UserError as error:
        errors["retention"] = str(error)
    collect_garbage(project)
    raise_failures("not everything could be repaired", {**errors, **failed})
    say("Everything that was due is built.")
    for problem in ProblemFinder(project).problems():
        if problem.topic in ("corrections", "inbox_files", "held_meters"):
            say(problem.text)
