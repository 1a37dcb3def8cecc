"""This module finds a meter's key in messages, names, JSON and the manifest's notes, and takes it out."""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any

from heat_rollups.core.readings.corrections import Correction
from heat_rollups.pipeline.engine.alerts import Alert
from heat_rollups.pipeline.engine.recipes import Recipe
from heat_rollups.pipeline.intake.corrections import Corrections, Modelled
from heat_rollups.pipeline.intake.imports import Imports
from heat_rollups.pipeline.intake.inbox import Watched
from heat_rollups.pipeline.intake.problems import FlawedFile
from heat_rollups.pipeline.operate.retention import Applied
from heat_rollups.pipeline.project.forgotten import has_lapsed
from heat_rollups.pipeline.steps.metrics.step import Returned
from heat_rollups.pipeline.steps.publishing.folder import Published
from heat_rollups.store.erasing import StoredNote, Subject

ERASED_LINE = "(A line that named a forgotten meter was erased.)"
ERASED_NAME = "forgotten"
_DISTINCTIVE_LENGTH = 5
_NAMING_FIELDS = ("key", "meter")
_LISTING_FIELDS = ("keys", "meters")

# Each pair says what may not stand before a key, and what may not stand after it.
_WORD_EDGES = r"(?<![^\W_])", r"(?![^\W_])"
_SHORT_EDGES = r"(?<!\w)(?<!\w[-.:,])", r"(?!\w|[-:,]\w|\.\d)"  # no part of a date, a number or a longer name
_VALUE_EDGES = r"(?<!\w)(?<!\w[-.:/])", r"(?!\w|[-.:/]\w)"

_ABOUT_FILES = (Imports.kind, Watched.kind, FlawedFile.kind)
# The text in these notes is names that the user chose, and holds no message.
_WITHOUT_MESSAGES = (Applied.kind, Corrections.kind, Modelled.kind, Published.kind, Recipe.kind, Returned.kind)


class Mentions:
    """A mention is a key as a whole word, unless it is part of one of the `others`, as house-1 is of house-1-b.

    A short key may also be a number or a name, so it must not be part of a date, a number or a longer name either.
    """

    def __init__(self, key: str, others: Iterable[str] = ()) -> None:
        self.key = key
        self.distinctive = len(key) >= _DISTINCTIVE_LENGTH
        self._longer = {other for other in others if key in other and other != key}
        self.longest = max(map(len, [key, *self._longer]))
        # Where in a longer key this one may stand, and how long that is. Many keys share few such forms.
        anywhere = re.compile(f"(?={re.escape(key)})")
        self._forms = {(found.start(), len(other)) for other in self._longer for found in anywhere.finditer(other)}
        before, after = _WORD_EDGES if self.distinctive else _SHORT_EDGES
        self._word = re.compile(before + re.escape(key) + after)
        self._value = re.compile(_VALUE_EDGES[0] + re.escape(key) + _VALUE_EDGES[1])

    def found_in(self, text: str) -> bool:
        return self.key in text and any(map(self._is_own, self._word.finditer(text)))

    def is_value_in(self, text: str) -> bool:
        """Return whether the text has the key with nothing joined to it, which might make it another meter's key."""
        return self.key in text and any(map(self._is_own, self._value.finditer(text)))

    def out_of_name(self, name: str) -> str:
        return self._word.sub(lambda found: ERASED_NAME if self._is_own(found) else found[0], name)

    def out_of_message(self, text: str) -> str:
        """Return the text with each line that names the meter replaced whole, since figures stand beside the key."""
        if not self.found_in(text):
            return text
        return "\n".join(ERASED_LINE if self.found_in(line) else line for line in text.split("\n"))

    def out_of_messages(self, value: Any) -> Any:
        """Return JSON with each sentence passed through `out_of_message`. Single words stay, as they may be names."""
        if isinstance(value, dict):
            return {name: self.out_of_messages(each) for name, each in value.items()}
        if isinstance(value, list):
            return list(map(self.out_of_messages, value))
        return self.out_of_message(value) if isinstance(value, str) and " " in value else value

    def out_of_records(self, value: Any, field: str = "") -> Any:
        """Return JSON without the meter's records, and without its entry in lists and tables of meters."""
        by_key = field in _LISTING_FIELDS or field.endswith("by_key")
        if isinstance(value, dict):
            kept = (name for name in value if not (by_key and name == self.key))
            return {name: self.out_of_records(value[name], name) for name in kept}
        if isinstance(value, list):
            kept = (each for each in value if not (self._is_record(each) or (by_key and each == self.key)))
            return [self.out_of_records(each) for each in kept]
        return value

    def _is_own(self, found: re.Match[str]) -> bool:
        text = found.string
        for place, length in self._forms:
            start = found.start() - place
            if start >= 0 and text[start : start + length] in self._longer:
                beside = text[start - 1 : start], text[start + length : start + length + 1]
                if not any(map(str.isalnum, beside)):
                    return False
        return True

    def _is_record(self, value: Any) -> bool:
        """Return whether a JSON value is a record of the meter. Dagster keeps a table row's cells under `data`."""
        if not isinstance(value, dict):
            return False
        return any(value.get(field) == self.key for field in _NAMING_FIELDS) or self._is_record(value.get("data"))


def without_subject(subject: Subject, mentions: Mentions, note: StoredNote) -> StoredNote | None:
    """Return a note without the subject, or None to drop it. A meter erased in part keeps its settings and imports."""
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
    """Return a note on files without the key, since a file may be named after the meter or be read with `--key`."""
    if isinstance(value, dict):
        rename: Callable[[str], str] = mentions.out_of_name if field == "files" else str
        return {rename(name): _without_names(mentions, each, name) for name, each in value.items()}
    if isinstance(value, list):
        return [_without_names(mentions, each, field) for each in value]
    if not isinstance(value, str):
        return value
    return mentions.out_of_message(value) if field == "text" else mentions.out_of_name(value)
