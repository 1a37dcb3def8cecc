from typing import Annotated

import typer

from heat_rollups.cli.progress import say
from heat_rollups.errors import UserError


def run(test: Annotated[bool, typer.Option("--test", help="Send a test alert to each channel.")] = False) -> None:
    """List the open incidents, or test that alerts arrive."""
    from heat_rollups.pipeline.engine import alerts
    from heat_rollups.pipeline.graph import Pipeline

    project = Pipeline.open()
    if not test:
        incidents = alerts.open_incidents(project).values()
        for message in incidents:
            print(message["time"], message["text"].replace("\n", "\n  "))
        if not incidents:
            say("No incident is open.")
        return
    channels, problems = alerts.channels(project), []
    if not channels:
        raise UserError("alerts have nowhere to go; set `webhook_env` or `apprise_env` under [alerts]")
    for name, send in channels.items():
        try:
            send(alerts.message(project, "test", "Test alert", "Alerts from heat-rollups arrive here."))
            say(f"Sent a test alert to {name}.")
        except UserError as error:
            problems.append(f"could not send to {name}: {error}")
    if problems:
        raise UserError("\n".join(problems))
