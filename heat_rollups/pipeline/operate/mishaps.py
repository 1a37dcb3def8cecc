"""This module notes in the store the problems that only the process at work can see, so that they get listed."""

from heat_rollups.pipeline.project.project import Project
from heat_rollups.store.edit import Edit
from heat_rollups.store.notes import Note


class Mishap(Note):
    """A mishap is a failure of some work. It is kept under its incident's name until that work next succeeds."""

    kind = "mishaps"
    title: str
    text: str
    counts_from: int  # until then it may pass by itself, and is not listed
    of_source: bool = False


class Troubles(Note):
    """This note lists the days that hold a check's incident open, and why. There is one for each step and check."""

    kind = "checks"
    by_day: dict[str, str]


def note_mishap(
    project: Project, incident: str, title: str, text: str, *, patience: int = 0, of_source: bool = False
) -> None:
    """Record a mishap, which is listed once `patience` has passed. One that is noted already keeps its age."""

    def work(edit: Edit) -> None:
        old = edit.get(Mishap, incident)
        counts_from = old.counts_from if old else project.clock() + patience
        if (new := Mishap(title=title, text=text, counts_from=counts_from, of_source=of_source)) != old:
            edit.keep(new, incident)

    project.store.change(work)


def has_mishap(project: Project, incident: str) -> bool:
    return project.store.get(Mishap, incident) is not None


def end_mishap(project: Project, incident: str) -> None:
    if has_mishap(project, incident):
        project.store.change(lambda edit: edit.drop(Mishap, incident))


def run_incident(name: str) -> str:
    """Return the name of the one incident of an asset or a job, whichever run or sensor meets the failure."""
    return f"run/{name}"
