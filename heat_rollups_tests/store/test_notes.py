import json
from typing import NamedTuple

import pytest

from heat_rollups.store.manifest import notes
from heat_rollups.store.notes import Note, name_fields
from heat_rollups.store.store import Store


class Visit(NamedTuple):
    meter: str
    at: int


class Visits(Note):
    kind = "visits"
    visits: list[Visit]

    @classmethod
    def from_format_2(cls, stored):
        return {"visits": name_fields(("at", "meter"), stored)}


class Labels(Note):
    kind = "labels"
    by_name: dict[str, str]


class Count(Note):
    kind = "count"
    total: int
    missed: int = 0


def test_a_note_is_stored_by_name_and_found_by_its_address(tmp_path):
    store, note = Store.open(tmp_path), Visits(visits=[Visit("a", 1)])
    store.keep(note, "north", "1/2")
    store.keep(note, "northern", "3")
    assert (store.get(Visits, "north", "1/2"), store.get(Visits, "north")) == (note, None)
    assert store.every(Visits, "north") == {"1/2": note}
    with store.manifest.connect() as connection:
        assert json.loads(connection.execute(notes.select()).first().json) == {"visits": [{"meter": "a", "at": 1}]}
    store.change(lambda edit: edit.drop(Visits, "north", "1/2"))
    assert store.every(Visits) == {"northern/3": note}


def test_a_note_of_an_earlier_format_is_read_in_the_order_that_it_was_written_in(tmp_path):
    store = Store.open(tmp_path)
    with store.manifest.connect() as connection:
        connection.execute(notes.insert().values(name="visits/north", json='[[1, "a"]]', revision=0, format=2))
    assert store.get(Visits, "north") == Visits(visits=[Visit("a", 1)])


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ('{"by_name": "a"}', Labels(by_name={"by_name": "a"})),
        ("3", Count(total=3)),
        ('{"total": 3, "missed": 1}', Count(total=3, missed=1)),
    ],
)
def test_a_bare_value_of_an_earlier_format_is_the_first_field(text, note):
    assert note.decode(text, written_in_format=2) == note
