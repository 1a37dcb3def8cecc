import pytest
from pydantic import ValidationError

from heat_rollups.config.measurements import CascadeMeasurement
from heat_rollups.core.tiers.columns import TierColumns


def measurement(key="meter", **gauges):
    counters = {"energy": {"field": "e"}, "volume": {"field": "v"}}
    gauges = {"temp": {"field": "t", "weight": "time"}} | {
        name: {"field": "g", **more} for name, more in gauges.items()
    }
    return CascadeMeasurement.model_validate({"key": key, "counters": counters, "gauges": gauges})


@pytest.mark.parametrize("gauge", ["reading", "event"])
def test_a_gauge_may_not_take_a_count_that_every_tier_has(gauge):
    with pytest.raises(ValidationError, match=f"`{gauge}_count` names two things"):
        measurement(**{gauge: {"count": "samples"}})


@pytest.mark.parametrize("column", TierColumns.of(measurement()).stored())
def test_no_generated_column_can_be_taken_by_a_count_or_the_key(column):
    with pytest.raises(ValidationError, match=f"`{column}` names two things"):
        measurement(other={"count": column})
    with pytest.raises(ValidationError, match=f"`{column}` names two things"):
        measurement(key=column)
