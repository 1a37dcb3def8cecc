"""A farm's two fleets: soil probes whose readings arrive in seconds, and trackers whose fixes take minutes."""

import numpy as np

from heat_rollups.connectors.simulator.fleet import Block, Fleet, Sent
from heat_rollups.core.time.spans import HOUR, MINUTE, SECOND

_FIXES_PER_BATCH = 3


class SoilProbes(Fleet):
    key_prefix = "probe"
    usual_meters = 60
    usual_every = MINUTE
    _longest_delay = 70 * SECOND

    def _send(self, block: Block) -> Sent:
        hours = block.times / HOUR
        since_watering = (hours / 72 + self._chance.draw("watering", block.meters)) % 1
        moisture = (
            16
            + 8 * self._chance.draw("soil", block.meters)
            + 18 * np.exp(-2.5 * since_watering)
            + 0.6 * np.cos(2 * np.pi * (hours - 4) / 24)
            + 0.3 * self._chance.draw("noise", block.meters, block.ticks)
        )
        # Nearly 3% wait for the gateway's retry after 45 s, which makes that the 99th percentile.
        luck = self._chance.draw("delay", block.meters, block.ticks)
        delay_s = np.interp(luck, [0, 0.5, 0.9, 0.97, 0.998, 1], [1, 5, 18, 45, 45, 70])
        return Sent({"moisture": np.round(moisture, 1)}, np.floor(delay_s))


class Trackers(Fleet):
    key_prefix = "tracker"
    usual_meters = 40
    usual_every = MINUTE

    @property
    def _longest_delay(self) -> int:
        return (_FIXES_PER_BATCH - 1) * self._every + 38 * MINUTE

    def _send(self, block: Block) -> Sent:
        fields = {"lat": self._wander(block, "lat", 56.17, 0.004), "lon": self._wander(block, "lon", 9.55, 0.007)}
        if self._faults:
            luck = self._chance.draw("half a fix", block.meters, block.ticks)
            fields["lat"][luck < 0.005] = np.nan
            fields["lon"][luck > 0.995] = np.nan
        # A fix waits for its batch to fill, and the batch 8 or 9 minutes for the backhaul; 0.3% get stuck there.
        batches, places = np.divmod(block.ticks + block.meters, _FIXES_PER_BATCH)
        luck = self._chance.draw("delay", block.meters, batches)
        backhaul_s = np.interp(luck, [0, 0.9, 0.997, 1], [480, 540, 540, 38 * 60])
        return Sent(fields, np.floor(backhaul_s) + (_FIXES_PER_BATCH - 1 - places) * (self._every / SECOND))

    def _wander(self, block: Block, axis: str, centre: float, reach: float) -> np.ndarray:
        degrees = np.full(block.times.shape, centre)
        for period_h, share in ((31.0, 1.0), (5.3, 0.3), (0.7, 0.04)):
            own = self._chance.draw(f"{axis} {period_h}", block.meters)
            degrees += reach * share * np.sin(2 * np.pi * block.times / HOUR / (period_h * (1 + own)))
        return np.round(degrees, 6)
