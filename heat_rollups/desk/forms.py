"""This module holds what a page sends to the desk, and what the desk replies."""

from collections.abc import Sequence
from datetime import date, datetime
from typing import Any, NamedTuple
from urllib.parse import parse_qs, urlencode

import pyarrow as pa
from xxhash import xxh3_64_hexdigest

from heat_rollups.core.parsing.numbers import AmbiguousNumber, parse_numbers
from heat_rollups.core.time.windows import Calendar
from heat_rollups.errors import UserError

_LONGEST_TEXT = 500
_YEARS = range(1990, 2100)


class OutOfDate(UserError):
    """This error says that the page which sent a request no longer shows what is true."""

    def __init__(self, what: str) -> None:
        super().__init__(f"This page is out of date: {what}. Nothing was changed.")


class Unconfirmed(Exception):
    """This exception asks the clerk to confirm before the desk acts. The form is then sent again, with the token."""

    def __init__(self, sentences: Sequence[str], button: str, *, is_warning: bool = False) -> None:
        self.sentences, self.button, self.is_warning = sentences, button, is_warning
        self.token = version_of(sentences)


class Page(NamedTuple):
    template: str
    context: dict[str, Any]


class Done(NamedTuple):
    """This result says what an action has done, for the page that opens next."""

    next: str
    message: str
    entries: Sequence[str] = ()  # the ids of the journal entries that the message offers to take back
    is_warning: bool = False


class WebForm:
    """A web form holds the fields of a query or a form, and the name of the clerk who sent them."""

    def __init__(self, encoded: str, clerk: str) -> None:
        self._fields, self.clerk = parse_qs(encoded), clerk

    def __getitem__(self, name: str) -> str:
        """Return a field exactly as it was sent, or nothing."""
        return self._fields.get(name, [""])[-1]

    def every(self, name: str) -> list[str]:
        return self._fields.get(name, [])

    def text(self, name: str) -> str:
        """Return what was typed, on one line."""
        return one_line(self[name])

    def number(self, name: str) -> float | None:
        if not (text := self.text(name)):
            return None
        try:
            number = float(parse_numbers(pa.array([text]))[0])
        except AmbiguousNumber as error:
            raise UserError(f"{error.problem} Leave out a thousands mark, or add a 0 to the decimals.") from None
        if not number >= 0:
            raise UserError(f"{text} is not a quantity. Write a number that is 0 or more, without its unit.")
        return number

    def day(self, name: str) -> date:
        return self._moment(name).date()

    def instant(self, name: str, calendar: Calendar) -> int:
        moment = self._moment(name)
        instant = calendar.instant(moment.replace(tzinfo=calendar.zone))
        if calendar.local(instant).replace(tzinfo=None) != moment:
            raise UserError("The clock skipped that time. Give one before or after the change.")
        return instant

    def expect(self, version: str, what: str) -> None:
        """Refuse to go on unless the page was made from this version of what it shows."""
        if self["version"] != version:
            raise OutOfDate(what)

    def confirm(self, question: Unconfirmed) -> None:
        if self["confirmed"] != question.token:
            raise question

    def _moment(self, name: str) -> datetime:
        try:
            moment = datetime.fromisoformat(self[name]).replace(tzinfo=None)
        except ValueError:
            raise UserError("Fill in the date.") from None
        if moment.year not in _YEARS:
            raise UserError(f"The year {moment.year} looks mistyped.")
        return moment


def one_line(text: str) -> str:
    if len(text) > _LONGEST_TEXT:
        raise UserError(f"A text may have up to {_LONGEST_TEXT} characters.")
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())


def version_of(*shown: object) -> str:
    return xxh3_64_hexdigest(repr(shown).encode())


def address(path: str, **fields: object) -> str:
    query = urlencode({name: value for name, value in fields.items() if value})
    return f"{path}?{query}" if query else path
