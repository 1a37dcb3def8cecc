"""The hourly rows from the scan's rows, of which a later one overrules an earlier."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.tables import align, pick, pick_columns, spread, texts, values
from heat_rollups.core.tiers.columns import COUNTER_PARTS, TierColumns
from heat_rollups.core.time.spans import Span


def settle_hours(seen: pa.Table, tier: TierColumns, span: Span, *, after_a_hole: bool = False) -> pa.Table:
    pairs, own, sources = _latest_words(seen, tier, span)
    counts = {"reading_count": "reading_count"} | {named.count: f"{name}_count" for name, named in tier.gauges.items()}
    wanted = {name: (seen, scanned, own) for name, scanned in counts.items()}
    wanted |= {
        f"{name}_{part}": (seen, f"{name}_{part}", own) for name in tier.gauges for part in ("mean", "min", "max")
    }
    for name, source in sources.items():
        wanted |= {f"{name}_{part}": (seen, f"{name}_{part}", source) for part in (*COUNTER_PARTS, "final")}
        wanted[tier.coverage(name)] = seen, f"{name}_coverage", source
    columns = pick_columns(wanted)
    columns |= {name: np.fmax(columns[name], 0).astype(np.int64) for name in counts}

    spoken_of = np.full(pairs.num_rows, not tier.counters)
    final, event_count = np.ones(pairs.num_rows, bool), np.zeros(pairs.num_rows, np.int64)
    for name, source in sources.items():
        columns[tier.coverage(name)] = np.fmax(columns[tier.coverage(name)], 0)
        events = columns[f"{name}_events"] = texts(seen, f"{name}_events").take(pa.array(source, mask=source < 0))
        eventful = events.is_valid().to_numpy(zero_copy_only=False)
        event_count[eventful] += pc.count_substring(events.drop_null(), '"kind"').to_numpy()
        settled = columns.pop(f"{name}_final") == 1
        # A meter that lacks one of the counters altogether can still be final in the others.
        spoken = ~np.isnan(columns[f"{name}_sum"]) | settled | eventful
        spoken_of |= spoken
        final &= settled | ~spoken
    final &= spoken_of
    if after_a_hole and tier.counters:
        final &= values(pairs, "time") != span.start
    for name, named in tier.gauges.items():
        if named.weight != "count":
            weight = 1.0 if named.weight == "time" else np.nan_to_num(columns[f"{named.weight}_sum"])
            columns[f"{name}_weight"] = np.where(columns[named.count] > 0, weight, 0.0)
    return pa.table({"time": pairs["time"], "key": pairs["key"], **columns, "event_count": event_count, "final": final})


def _latest_words(seen: pa.Table, tier: TierColumns, span: Span) -> tuple[pa.Table, np.ndarray, dict[str, np.ndarray]]:
    """The meters and hours that get a row; for each, the row with its readings and the last on each counter, or -1."""
    pairs, (places,) = align(seen)

    def latest(marked: np.ndarray) -> np.ndarray:
        return spread(np.flatnonzero(marked), places[marked], pairs.num_rows, -1)

    own = latest(values(seen, "reading_count") > 0)
    sources = {name: latest(~np.isnan(values(seen, f"{name}_final"))) for name in tier.counters}
    kept = own >= 0
    for name, source in sources.items():
        kept |= ~np.isnan(pick(seen, f"{name}_sum", source))
    kept &= (values(pairs, "time") >= span.start) & (values(pairs, "time") < span.end)
    return pairs.filter(kept), own[kept], {name: source[kept] for name, source in sources.items()}
