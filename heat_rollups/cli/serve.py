from heat_rollups.cli.desk import desk_beside
from heat_rollups.cli.options import PortOption
from heat_rollups.cli.progress import say


def run(port: PortOption = 3000) -> None:
    """Run the web UI, the daemon and the desk on loopback, with schedules and sensors on."""
    from heat_rollups.defs.serve import serve
    from heat_rollups.pipeline.graph import Pipeline

    project = Pipeline.open()
    say(f"Starting Dagster for {project.root} ...")
    with desk_beside(project):
        serve(project, port, lambda url: say(f"The UI is at {url}. Ctrl-C stops it."))
