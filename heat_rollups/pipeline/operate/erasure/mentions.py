"""Finding a meter's key in messages, names and JSON, and taking it out."""

import re
from typing import Any

ERASED_LINE = "(A line that named a forgotten meter was erased.)"
ERASED_NAME = "forgotten"
_DISTINCTIVE_LENGTH = 5
_NAMING_FIELDS = ("key", "meter")
_LISTING_FIELDS = ("keys", "meters")


class Mentions:
    """A key counts only as a whole word. A short one may also be a number or a name, so it is held to more."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.distinctive = len(key) >= _DISTINCTIVE_LENGTH
        before, after = r"(?<![^\W_])", r"(?![^\W_])"
        if not self.distinctive:  # no part of a date, a number or a longer name
            before, after = r"(?<!\w)(?<!\w[-.:,])", r"(?!\w|[-:,]\w|\.\d)"
        self._pattern = re.compile(before + re.escape(key) + after)

    def found_in(self, text: str) -> bool:
        return self.key in text and bool(self._pattern.search(text))

    def out_of_name(self, name: str) -> str:
        return self._pattern.sub(ERASED_NAME, name)

    def out_of_message(self, text: str) -> str:
        """The whole line goes, since the meter's figures stand beside its key."""
        if not self.found_in(text):
            return text
        return "\n".join(ERASED_LINE if self.found_in(line) else line for line in text.split("\n"))

    def out_of_messages(self, value: Any) -> Any:
        """JSON with each of its sentences passed through `out_of_message`. A single word may be an identifier."""
        if isinstance(value, dict):
            return {name: self.out_of_messages(each) for name, each in value.items()}
        if isinstance(value, list):
            return list(map(self.out_of_messages, value))
        return self.out_of_message(value) if isinstance(value, str) and " " in value else value

    def out_of_records(self, value: Any, field: str = "") -> Any:
        """JSON without the meter's records, and without its entry in lists and tables of meters."""
        by_key = field in _LISTING_FIELDS or field.endswith("by_key")
        if isinstance(value, dict):
            kept = (name for name in value if not (by_key and name == self.key))
            return {name: self.out_of_records(value[name], name) for name in kept}
        if isinstance(value, list):
            kept = (each for each in value if not (self._is_record(each) or (by_key and each == self.key)))
            return [self.out_of_records(each) for each in kept]
        return value

    def _is_record(self, value: Any) -> bool:
        """Dagster keeps the cells of a table's row under `data`."""
        if not isinstance(value, dict):
            return False
        return any(value.get(field) == self.key for field in _NAMING_FIELDS) or self._is_record(value.get("data"))
