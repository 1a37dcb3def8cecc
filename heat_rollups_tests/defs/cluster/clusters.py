"""Projects that are configured as docs/scale-out.md says, and their workers."""

import re
from contextlib import ExitStack, contextmanager
from importlib.resources import files

from heat_rollups_tests.projects import HEAT, make_project
from heat_rollups_tests.serving import Child, wait_for

WORKERS = '[workers]\nbroker_env = "HEAT_BROKER"\nlost_after = "10s"\n'
POSTGRES_STORAGE = "storage:\n  postgres:\n    postgres_url:\n      env: HEAT_DATABASE\n"


def store_table(place="data"):
    return f'[store]\nfiles = "{place}"\nmanifest_env = "HEAT_DATABASE"\n'


def make_cluster(folder, body=HEAT, place="data", storage=POSTGRES_STORAGE, **options):
    project = make_project(folder, body + store_table(place) + WORKERS, **options)
    templates = files("heat_rollups") / "templates"
    instance = (templates / "dagster.yaml").read_text()
    (folder / "dagster.yaml").write_text(re.sub(r"(?m)^storage:\n(  .*\n)+", storage or r"\g<0>", instance))
    (folder / "workspace.yaml").write_text((templates / "workspace.yaml").read_text())
    (folder / "inbox").mkdir(exist_ok=True)
    return project


@contextmanager
def child(folder, name, *arguments):
    started = Child(folder, name, *arguments)
    try:
        yield started
    finally:
        started.kill()
        print(name, started.log()[-5000:])


@contextmanager
def workers(folder, count):
    """Started together, with one slot each."""
    line = ("-m", "heat_rollups", "worker", "--slots", "1")
    with ExitStack() as stack:
        started = [stack.enter_context(child(folder, f"worker-{i}", *line)) for i in range(count)]
        for each in started:
            wait_for(lambda each=each: "is ready" in each.log() or each.process.poll() is not None, "a worker")
            assert each.process.poll() is None, each.log()
        yield started
