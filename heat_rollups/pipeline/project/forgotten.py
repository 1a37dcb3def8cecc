"""This module knows the erased meters, only by a salted hash, so that their readings can be kept out."""

import hashlib
import secrets
from functools import lru_cache

import numpy as np
import pyarrow as pa
from pydantic import Field

from heat_rollups.core.arrays.tables import key_codes
from heat_rollups.core.readings.corrections import Correction
from heat_rollups.core.readings.intervals import beginnings
from heat_rollups.core.time.spans import ALWAYS
from heat_rollups.store.erasing import without_rows
from heat_rollups.store.notes import Note
from heat_rollups.store.view import View


class Forgotten(Note):
    """This note records who has been erased. It holds each meter's key and each customer's name only as a hash."""

    kind = "forgotten"
    salt: str = ""
    before: dict[str, int] = Field(default_factory=dict)  # earlier readings are kept out
    unfinished: dict[str, int] = Field(default_factory=dict)  # from when the figures have yet to be rebuilt
    customers: tuple[str, ...] = ()
    sweeps: int = 0  # how often the unused files have been deleted without waiting

    def salted(self) -> "Forgotten":
        return self if self.salt else self.model_copy(update={"salt": secrets.token_hex(16)})

    def hash(self, key: str) -> str:
        return _hash(self.salt, key)

    def covers(self, key: str, instant: int) -> bool:
        return bool(self.before) and instant < self.before.get(self.hash(key), ALWAYS.start)

    def pseudonym(self, customer: str) -> str:
        return f"forgotten-{self.hash(customer)[:8]}"

    def pseudonyms(self, customers: pa.Array) -> pa.Array:
        """Return the names, with a pseudonym for each customer who has been erased."""
        if not self.customers:
            return customers
        erased, names = set(self.customers), customers.to_pylist()
        return pa.array([self.pseudonym(name) if self.hash(name) in erased else name for name in names], pa.string())

    def keep_out(self, readings: pa.Table) -> pa.Table:
        """Return the readings without those that have been erased."""
        if not self.before or not readings.num_rows:
            return readings
        codes, names = key_codes(readings)
        limits = np.array([self.before.get(self.hash(name), ALWAYS.start) for name in names.to_pylist()], np.int64)
        if (limits == ALWAYS.start).all():
            return readings
        return without_rows(readings, beginnings(readings) < limits[codes])


def has_lapsed(correction: Correction, before: int) -> bool:
    """Return whether a ruling is about erased time. An estimate is if it starts there, as no reading backs it."""
    last = correction.start if correction.kind == "estimate" else correction.end - 1
    return last < before and correction.kind != "inactive"


def forgotten(view: View) -> Forgotten:
    return view.get(Forgotten) or Forgotten()


@lru_cache(maxsize=1 << 17)
def _hash(salt: str, key: str) -> str:
    return hashlib.blake2b(key.encode(), digest_size=16, key=bytes.fromhex(salt)).hexdigest()
