"""Simulated fleets, offered as sources. A reading is a pure function of seed, meter and time."""

from collections.abc import Callable
from typing import Literal

from heat_rollups.connectors.simulator.farm import SoilProbes, Trackers
from heat_rollups.connectors.simulator.fleet import Fleet
from heat_rollups.connectors.simulator.heat import Substations

__all__ = ["Substations", "simulate"]

_FLEETS: dict[str, type[Fleet]] = {"heat": Substations, "soil": SoilProbes, "gps": Trackers}


def simulate(
    model: Literal["heat", "soil", "gps"],
    *,
    meters: int | None,
    seed: int,
    start: int,
    clock: Callable[[], int],
    faults: bool = True,
    every: int | None = None,
) -> Fleet:
    """Return a source of the readings taken from `start` on that have arrived by `clock()`.

    `meters` and `every` (nanoseconds between a meter's readings) default to the model's own.
    """
    return _FLEETS[model](meters=meters, seed=seed, start=start, clock=clock, faults=faults, every=every)
