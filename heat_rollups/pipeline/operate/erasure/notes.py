"""Taking a meter out of the manifest's notes, of whatever kind."""

import json
from collections.abc import Callable
from typing import Any

from heat_rollups.core.readings.corrections import Correction
from heat_rollups.pipeline.engine.alerts import Alert
from heat_rollups.pipeline.engine.recipes import Recipe
from heat_rollups.pipeline.intake.corrections import Corrections, Modelled
from heat_rollups.pipeline.intake.imports import Imports
from heat_rollups.pipeline.intake.inbox.watch import Watched
from heat_rollups.pipeline.intake.problems import FlawedFile
from heat_rollups.pipeline.operate.erasure.mentions import Mentions
from heat_rollups.pipeline.operate.retention import Applied
from heat_rollups.pipeline.project.forgotten import has_lapsed
from heat_rollups.pipeline.steps.metrics.step import Returned
from heat_rollups.pipeline.steps.publishing.folder import Published
from heat_rollups.store.erasing import StoredNote, Subject

_ABOUT_FILES = (Imports.kind, Watched.kind, FlawedFile.kind)
# The text in these is the user's names.
_WITHOUT_MESSAGES = (Applied.kind, Corrections.kind, Modelled.kind, Published.kind, Recipe.kind, Returned.kind)


def without_subject(subject: Subject, mentions: Mentions, note: StoredNote) -> StoredNote | None:
    """A meter that keeps its later readings also keeps its settings and the record of its files."""
    kind, *address = note.name.split("/")
    if kind == Alert.kind and mentions.found_in("/".join(address[1:])):
        return None
    old = json.loads(note.json)
    if kind in (Applied.kind, Corrections.kind, Modelled.kind) and not subject.whole:
        new = {"corrections": [each for each in old["corrections"] if not _has_lapsed(subject, each)]}
    elif kind in _ABOUT_FILES:
        new = _without_names(mentions, old) if subject.whole else old
    else:
        new = mentions.out_of_records(old) if subject.whole else old
    if kind not in (*_WITHOUT_MESSAGES, *_ABOUT_FILES):
        new = mentions.out_of_messages(new)
    return note if new == old else StoredNote(note.name, json.dumps(new))


def _has_lapsed(subject: Subject, correction: dict[str, Any]) -> bool:
    return correction["key"] == subject.key and has_lapsed(Correction(**correction), subject.before)


def _without_names(mentions: Mentions, value: Any, field: str = "") -> Any:
    """A file may be named after the meter, or have been taken in with its `--key`."""
    if isinstance(value, dict):
        rename: Callable[[str], str] = mentions.out_of_name if field == "files" else str
        return {rename(name): _without_names(mentions, each, name) for name, each in value.items()}
    if isinstance(value, list):
        return [_without_names(mentions, each, field) for each in value]
    if not isinstance(value, str):
        return value
    return mentions.out_of_message(value) if field == "text" else mentions.out_of_name(value)
