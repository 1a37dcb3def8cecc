"""Charges are quantities that are invoiced or credited, in a form that can still be rounded as a bill would be.

A charge is a row with `time`, `key`, an `amount`, and the `start` and `end` of that amount along the register. A
credit is the same row backwards. So a charge and its credit cancel in any unit and to any number of decimals.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays import aggregates
from heat_rollups.core.arrays.tables import (
    NO_ROWS,
    align,
    concat,
    key_codes,
    keyed_table,
    narrowed,
    shared_names,
    spread,
    values,
    with_columns,
)
from heat_rollups.core.tiers.rounding import register_marks, rounded_advance
from heat_rollups.core.units import convert

FIGURES = ("amount", "start", "end")
NO_CHARGES = pa.schema([*NO_ROWS.schema, *((name, pa.float64()) for name in FIGURES)]).empty_table()
_NOISE_OF_AMOUNT, _NOISE_OF_REGISTER, _LEAST_NOISE = 1e-11, 1e-14, 1e-9


def columns_charged(counter: str) -> list[str]:
    return ["time", "key", *(f"{counter}_{part}" for part in ("sum", "doubted", "open", "close", "step"))]


def charges_of(days: pa.Table, counter: str) -> pa.Table:
    """Return a charge for each day's energy that is not in doubt. The days are one month's."""
    start, end, _ = register_marks(days, counter, np.zeros(days.num_rows, np.int64))
    amount = np.fmax(values(days, f"{counter}_sum") - np.fmax(values(days, f"{counter}_doubted"), 0), 0)
    figures = {"amount": amount, "start": np.where(amount > 0, start, 0), "end": np.where(amount > 0, end, 0)}
    return pa.table({"time": days["time"], "key": days["key"], **figures})


def lump_sums(time: int, keys: pa.Array, amounts: np.ndarray) -> pa.Table:
    """Return charges for amounts that no register shows."""
    figures = {"amount": amounts, "start": np.zeros(len(keys)), "end": amounts}
    return keyed_table(np.full(len(keys), time), np.arange(len(keys)), keys, figures)


def amendments(charged: pa.Table, due: pa.Table) -> pa.Table:
    """Return the credits, and then the charges, that turn `charged` into `due` where a meter's total changes.

    Of the rows that `charged` has for one time and key, the last is in force.
    """
    cells, places = align(charged, due)
    old, new = (
        {name: spread(values(table, name), place, cells.num_rows, 0.0) for name in FIGURES}
        for table, place in zip((charged, due), places, strict=True)
    )
    changed = np.flatnonzero(np.any([old[name] != new[name] for name in FIGURES], axis=0))
    credited = {"amount": -old["amount"][changed], "start": old["end"][changed], "end": old["start"][changed]}
    cells = cells.take(changed)
    both = concat(
        [
            pa.table({"time": cells["time"], "key": cells["key"], **figures})
            for figures in (credited, {name: new[name][changed] for name in FIGURES})
        ]
    )
    codes, keys = key_codes(both)
    return both.filter(net_by_meter(both, keys)[codes] != 0)


def meters_that_differ(then: pa.Table, now: pa.Table, counter: str) -> pa.Array:
    """Return the meters whose total energy, or its doubted part, differs between two versions of some days."""
    keys = shared_names(chunk.dictionary for days in (then, now) for chunk in days["key"].chunks)[0]
    totals = []
    for days in (then, now):
        place, total, doubted = (
            places_in(days, keys),
            *(values(days, f"{counter}_{part}") for part in ("sum", "doubted")),
        )
        held = np.flatnonzero(doubted > 0)
        totals.append(
            [np.bincount(place, np.fmax(total, 0), len(keys)), np.bincount(place[held], doubted[held], len(keys))]
        )
    return keys.filter(np.not_equal(totals[0], totals[1]).any(axis=0))


def meters_with_news(then: pa.Table, now: pa.Table, counter: str) -> pa.Array:
    """Return the meters whose two versions of some days differ by more than their shares of the same gaps."""
    cells, places = align(then, now)
    figures = []
    for days, place in zip((then, now), places, strict=True):
        total, estimated, doubted, shared = (
            np.nan_to_num(values(days, f"{counter}_{part}")) for part in ("sum", "estimated", "doubted", "shared")
        )
        settled = total - np.where(shared > 0, estimated, 0)
        figures.append([spread(figure, place, cells.num_rows, 0.0) for figure in (settled, shared, doubted > 0)])
    old, new = map(np.array, figures)
    return meters_of(cells.filter(~np.isclose(old, new, rtol=_NOISE_OF_AMOUNT, atol=1e-6).all(axis=0)))


def as_billed(charges: pa.Table, source: str, target: str, decimals: int | None) -> pa.Table:
    """Return the charges in the unit `target`, rounded along the register."""
    figures = {name: convert(values(charges, name), source, target) for name in FIGURES}
    if decimals is not None:
        figures["amount"] = rounded_advance(figures["start"], figures["end"], decimals)
    return with_columns(charges, figures)


def meters_of(rows: pa.Table) -> pa.Array:
    """Return the keys that have a row, sorted."""
    codes, names = key_codes(rows)
    return names.filter(np.bincount(codes, minlength=len(names)) > 0)


def places_in(rows: pa.Table, keys: pa.Array) -> np.ndarray:
    """Return the place of each row's key among `keys`, or `len(keys)` if it is not there."""
    codes, names = key_codes(rows)
    return pc.index_in(names, keys).fill_null(len(keys)).to_numpy()[codes]


def sum_by_meter(rows: pa.Table, figure: np.ndarray, keys: pa.Array) -> np.ndarray:
    """Return each key's sum of a figure, to the last bit as the tiers add up. A missing figure counts as 0."""
    place = places_in(rows, keys)
    order = np.argsort(narrowed(place), kind="stable")
    starts = aggregates.group_starts(place[order])
    totals = np.nan_to_num(aggregates.total(figure[order], starts))
    return spread(totals, place[order[starts[:-1]]], len(keys) + 1, 0.0)[:-1]


def net_by_meter(charges: pa.Table, keys: pa.Array) -> np.ndarray:
    """Return what each meter's charges and credits come to, or 0 if that is only floating-point noise."""
    amount = values(charges, "amount")
    noise = _NOISE_OF_AMOUNT * np.abs(amount) + _NOISE_OF_REGISTER * np.abs(values(charges, "end"))
    net, noise = (sum_by_meter(charges, figure, keys) for figure in (amount, noise))
    return np.where(np.abs(net) > noise + _LEAST_NOISE, net, 0.0)
