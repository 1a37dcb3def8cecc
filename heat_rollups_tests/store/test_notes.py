import json
from typing import NamedTuple

from heat_rollups.store.manifest import notes
from heat_rollups.store.notes import Note
from heat_rollups.store.store import Store


class Visit(NamedTuple):
    meter: str
    at: int


class Visits(Note):
    kind = "visits"
    visits: list[Visit]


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
