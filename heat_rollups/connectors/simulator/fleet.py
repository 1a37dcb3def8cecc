"""Every simulated fleet knows when its meters report, and which readings have arrived."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import ArrayLike, NDArray

from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.core.time.spans import ALWAYS, DAY, HOUR, SECOND, Span

_BLOCK_READINGS = 120_000  # a block's arrays stay in the processor's cache


def _scramble(numbers: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Mix the bits of each number with the SplitMix64 finaliser."""
    numbers = (numbers ^ (numbers >> 30)) * 0xBF58476D1CE4E5B9
    numbers = (numbers ^ (numbers >> 27)) * 0x94D049BB133111EB
    return np.bitwise_xor(numbers, numbers >> 31)


class Chance:
    """This class draws repeatable numbers, uniform in [0, 1). Draws with a different `purpose` are independent."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def draw(self, purpose: str, *indexes: ArrayLike) -> NDArray[np.float64]:
        """Return one number for each combination of the integer `indexes`, which broadcast."""
        return (self._bits(purpose, *indexes) >> 11) * 2.0**-53

    def noise(self, purpose: str, meters: NDArray[np.int64], ticks: NDArray[np.int64]) -> NDArray[np.float64]:
        """Draw for a column of meters and a row of ticks. This mixes less well than `draw`, but takes two passes."""
        by_meter = self._bits(purpose, meters).astype(np.uint32) | 1
        by_tick = self._bits(purpose, 0, ticks).astype(np.uint32)
        return (by_meter * by_tick) * 2.0**-32

    def _bits(self, purpose: str, *indexes: ArrayLike) -> NDArray[np.uint64]:
        bits = np.array([xxhash.xxh64_intdigest(f"{self._seed} {purpose}".encode())], np.uint64)
        for index in indexes:
            bits = _scramble(bits + np.atleast_1d(index).astype(np.uint64) * 0x9E3779B97F4A7C15)
        return bits


class Block(NamedTuple):
    """A block is some meters over some ticks. A meter's reading at tick k is taken at k * every + its phase."""

    meters: NDArray[np.int64]  # a column
    ticks: NDArray[np.int64]  # a row
    times: NDArray[np.int64]  # meters by ticks


class Sent(NamedTuple):
    """These are a block's readings, as arrays of meters by ticks. One with an infinite delay never arrives."""

    fields: dict[str, NDArray[np.float64]]
    delay_s: NDArray[np.float64]


class Fleet(ABC):
    """A fleet is a `Source` of simulated readings. It holds no changing state, so threads may share it."""

    key_prefix: ClassVar[str]
    usual_meters: ClassVar[int]
    usual_every: ClassVar[int]

    def __init__(
        self, *, meters: int | None, seed: int, start: int, clock: Callable[[], int], faults: bool, every: int | None
    ) -> None:
        self._meters = np.arange(meters or self.usual_meters)
        self._every = every or self.usual_every
        self._chance = Chance(seed)
        self._start = start
        self._clock = clock
        self._faults = faults
        self._settings = f"{self.key_prefix}/{len(self._meters)}/{seed}/{start}/{self._every}/{faults:d}"
        self.keys = [f"{self.key_prefix}-{meter + 1:04d}" for meter in self._meters]
        self._dictionary = pa.array(self.keys, pa.string())
        unit = SECOND if self._every >= 2 * SECOND else SECOND // 1000
        steps = self._chance.draw("phase", self._meters) * (self._every // unit - 1)
        self._phases = (1 + steps.astype(np.int64)) * unit

    @abstractmethod
    def _send(self, block: Block) -> Sent: ...

    @property
    @abstractmethod
    def _longest_delay(self) -> int: ...

    def _silent(self, meter: int, first: NDArray[np.int64], last: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Return whether all of the meter's readings from each `first` to its `last` are lost."""
        return np.zeros(len(first), bool)

    def read(self, span: Span) -> pa.Table:
        """Return the readings in `span` that have arrived, ordered by key and then time."""
        return self._arrived(span, self._clock())

    def fingerprints(self, span: Span) -> dict[int, str]:
        now = self._clock()
        first = span.start + max(0, (self._start - span.start) // HOUR) * HOUR
        hours = np.arange(first, min(span.end, now + 1), HOUR)
        settled = hours + HOUR + self._longest_delay <= now
        prints = dict.fromkeys(self._hours_with_readings(hours[settled]).tolist(), self._settings)
        for start in hours[~settled].tolist():
            arrivals = self._arrived(Span(start, start + HOUR), ALWAYS.end)["ingest_ts"].to_numpy()
            if count := np.count_nonzero(arrivals <= now / SECOND):
                prints[start] = self._settings if count == len(arrivals) else f"{self._settings}/{count}"
        return prints

    def retention(self) -> int | None:
        return None

    def earliest(self) -> int | None:
        now = self._clock()
        reach = self._every
        while True:
            times = self._arrived(Span(self._start, self._start + reach), now)["time"].to_numpy()
            if len(times):
                return int(times.min())
            if self._start + reach > now:
                return None
            reach += min(reach, DAY)

    def _hours_with_readings(self, hours: NDArray[np.int64]) -> NDArray[np.int64]:
        empty = hours
        for meter, phase in enumerate(self._phases.tolist()):
            if not len(empty):
                break
            begin, final = np.maximum(empty, self._start), empty + HOUR - 1
            first, last = begin + (phase - begin) % self._every, final - (final - phase) % self._every
            empty = empty[(first > last) | self._silent(meter, first, last)]
        return np.setdiff1d(hours, empty)

    def _arrived(self, span: Span, now: int) -> pa.Table:
        span = span.clip(Span(self._start, now + 1))
        first = span.start // self._every
        ticks = np.arange(first, first + 1 if span.empty else -(-span.end // self._every))
        size = max(1, _BLOCK_READINGS // len(ticks))
        groups = [self._meters[at : at + size] for at in range(0, len(self._meters), size)]
        return pa.concat_tables(map_threaded(lambda meters: self._block(meters, ticks, span, now), groups))

    def _block(self, meters: NDArray[np.int64], ticks: NDArray[np.int64], span: Span, now: int) -> pa.Table:
        times = ticks * self._every + self._phases[meters, None]
        sent = self._send(Block(meters[:, None], ticks, times))
        arrivals = ticks * (self._every / SECOND) + self._phases[meters, None] / SECOND
        arrivals += sent.delay_s
        shown = arrivals <= now / SECOND
        shown[:, 0] &= times[:, 0] >= span.start
        shown[:, -1] &= times[:, -1] < span.end
        rows = slice(None) if shown.all() else shown.ravel()
        codes = np.repeat(meters.astype(np.int32), np.count_nonzero(shown, axis=1))
        return pa.table(
            {
                "time": times.ravel()[rows],
                "key": pa.DictionaryArray.from_arrays(codes, self._dictionary, safe=False),
                **{name: values.ravel()[rows] for name, values in sent.fields.items()},
                "ingest_ts": arrivals.ravel()[rows],
            }
        )
