"""District-heating substations: an energy register and a supply temperature, with the faults of real ones."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from heat_rollups.connectors.simulator import load
from heat_rollups.connectors.simulator.fleet import Block, Fleet, Sent
from heat_rollups.core.time.spans import DAY, HOUR, MINUTE, SECOND, Span

# Each meter goes round this cycle, one fault a turn, so its register's last restart is found without a search.
# The meters are spread evenly over the cycle, so any two days of a large fleet hold some of each fault.
_CYCLE = np.array(
    [
        ["reset", "outage", "dropout", "outage"],
        ["swap", "spike", "outage", "dropout"],
        ["swap", "outage", "spike", "outage"],
    ]
)
_TURNS_PER_REGISTER = _CYCLE.shape[1]
_YEARS_ON_REGISTER = np.array([0.0, 6.0, 1.5])  # at the start of each row: so one swap goes up and one down
_TURN = 16 * DAY
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_DEMANDS = (load.SPACE_HEATING, load.HOT_WATER, load.THERMOSTAT)


class Fault(NamedTuple):
    meter: int
    kind: str
    span: Span


class Substations(Fleet):
    key_prefix = "sub"
    usual_meters = 640
    usual_every = 10 * SECOND
    _longest_delay = 7 * SECOND

    def true_energy(self, span: Span) -> dict[str, float]:
        """Return the kWh that each key really used in `span`, from the fleet's start on, whatever its register said."""
        edges = np.maximum(np.array(span), self._start)
        used = self._drawn(self._meters[:, None], edges - self._phases[:, None])
        return dict(zip(self.keys, (used[:, 1] - used[:, 0]).tolist(), strict=True))

    def faults(self, span: Span) -> list[Fault]:
        """Return the faults that touch `span`. A fault's `meter` is a position in `keys`."""
        return self._faults_of(self._meters, span)

    @cached_property
    def _mean_kw(self) -> NDArray[np.float64]:
        """Return each meter's mean demand. Most are houses of 2 to 5 kW, and blocks of flats reach 200 kW."""
        return 2 * 100 ** (self._chance.draw("size", self._meters) ** 2.5)

    @cached_property
    def _demand_kw(self) -> NDArray[np.float64]:
        """Return each meter's mean draw for each of `_DEMANDS`."""
        water = 0.15 + 0.25 * self._chance.draw("hot water", self._meters)
        thermostat = 0.15 * self._chance.draw("thermostat", self._meters)
        return self._mean_kw * np.array([1 - water - thermostat, water, thermostat])

    @cached_property
    def _head_start(self) -> NDArray[np.int64]:
        share = (self._meters * _GOLDEN_RATIO + self._chance.draw("cycle")) % 1
        return (share * (_CYCLE.size * _TURN // SECOND)).astype(np.int64) * SECOND

    def _drawn(self, meters: NDArray[np.int64], times: NDArray[np.int64]) -> NDArray[np.float64]:
        """Return the kWh used since an arbitrary zero. `times` leave out the phase, so one row serves all meters."""
        parts = (kw[meters] * load.full_load_hours(d, times) for kw, d in zip(self._demand_kw, _DEMANDS, strict=True))
        total = next(parts)
        for part in parts:
            total += part
        return total

    def _send(self, block: Block) -> Sent:
        noise = self._chance.noise("reading", block.meters, block.ticks)
        sent = Sent(
            {"energy_kwh": self._registers(block), "supply_temp_c": self._temperatures(block, noise)},
            delay_s=np.floor(noise * noise * 6 + 1),
        )
        span = Span(int(block.times[:, 0].min()), int(block.times[:, -1].max()) + 1)
        for fault in self._faults_of(block.meters[:, 0], span):
            row = fault.meter - block.meters[0, 0]
            hit = row, slice(*np.searchsorted(block.times[row], fault.span))
            if fault.kind == "outage":
                sent.delay_s[hit] = np.inf
            elif fault.kind == "dropout":
                sent.fields["energy_kwh"][hit] = sent.fields["supply_temp_c"][hit] = 0
            elif fault.kind == "spike":
                sent.fields["energy_kwh"][hit] = np.round(sent.fields["energy_kwh"][hit] + 2**20, 3)  # a flipped bit
        return sent

    def _registers(self, block: Block) -> NDArray[np.float64]:
        registers = self._drawn(block.meters, block.ticks * self._every)
        life = _TURNS_PER_REGISTER * _TURN
        if self._faults:
            lives = (block.times[:, [0, -1]] + self._head_start[block.meters]) // life
            zeros = self._register_zero(block.meters, lives[:, :1])
            for row in np.flatnonzero(lives[:, 0] != lives[:, 1]):
                meter, (first, last) = block.meters[row], lives[row]
                changes = self._register_zero(meter, np.arange(first, last + 1))
                registers[row] -= changes[(block.times[row] + self._head_start[meter]) // life - first]
                zeros[row] = 0
        else:
            zeros = self._drawn(block.meters, np.array([self._start])) - self._mean_kw[block.meters] * load.YEAR_H
        registers -= zeros
        steps_per_kwh = np.where(self._mean_kw[block.meters] < 20, 1000.0, 100.0)
        registers *= steps_per_kwh
        np.floor(registers, out=registers)
        registers /= steps_per_kwh
        return registers

    def _register_zero(self, meters: NDArray[np.int64], lives: NDArray[np.int64]) -> NDArray[np.float64]:
        """Return the value of `_drawn` at which a register shows zero. A meter starts a life at each reset or swap."""
        fitted = lives * (_TURNS_PER_REGISTER * _TURN) - self._head_start[meters]
        years = _YEARS_ON_REGISTER[lives % len(_CYCLE)] * (1 + self._chance.draw("age", meters, lives))
        # A millionth of a kWh keeps rounding from showing a fresh register below zero.
        return self._drawn(meters, fitted - self._phases[meters]) - years * load.YEAR_H * self._mean_kw[meters] - 1e-6

    def _temperatures(self, block: Block, noise: NDArray[np.float64]) -> NDArray[np.float64]:
        times = block.ticks * self._every
        at_plant = 78 + 12 * load.swing(load.SEASON + load.WEATHER, times) + 2 * load.swing(load.HOT_WATER, times)
        tenths = 10 * at_plant - 90 * self._chance.draw("pipe loss", block.meters)
        tenths += 6 * noise
        return np.floor(tenths, out=tenths) / 10

    def _faults_of(self, meters: NDArray[np.int64], span: Span) -> list[Fault]:
        if not self._faults:
            return []
        first = (span.start + self._head_start[meters, None]) // _TURN
        turns = first + np.arange((span.end - span.start) // _TURN + 2)
        kinds, starts, ends = self._turn_faults(meters[:, None], turns)
        return [
            Fault(int(meters[at[0]]), str(kinds[at]), Span(int(starts[at]), int(ends[at])))
            for at in zip(*np.nonzero((starts < span.end) & (ends > span.start)), strict=True)
        ]

    def _turn_faults(
        self, meters: NDArray[np.int64], turns: NDArray[np.int64]
    ) -> tuple[NDArray[np.str_], NDArray[np.int64], NDArray[np.int64]]:
        """Return the kind, start and end of the fault that opens each turn."""
        kinds = _CYCLE.ravel()[turns % _CYCLE.size]
        starts = turns * _TURN - self._head_start[meters]
        share = self._chance.draw("length", meters, turns)
        outage = 5 * MINUTE * (14 * HOUR / (5 * MINUTE)) ** share
        dropout = self._every + share * 20 * MINUTE
        lengths = np.select([kinds == "outage", kinds == "dropout"], [outage, dropout], self._every)
        return kinds, starts, starts + np.minimum(lengths, _TURN).astype(np.int64)

    def _silent(self, meter: int, first: NDArray[np.int64], last: NDArray[np.int64]) -> NDArray[np.bool_]:
        kinds, _, ends = self._turn_faults(np.array([meter]), (first + self._head_start[meter]) // _TURN)
        return (kinds == "outage") & (last < ends) & self._faults
