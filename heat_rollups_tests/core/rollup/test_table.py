import subprocess
import sys

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from heat_rollups import rollup
from heat_rollups.core.rollup.choices import METHODS
from heat_rollups.errors import UserError


@pytest.fixture
def frame():
    times = pd.to_datetime(["2026-01-05 00:19", "2026-01-05 00:00", "2026-01-05 01:00"])
    return pd.DataFrame(
        {"row": [0, 1, 2], "v1": [3, 1, 5], "time": times, "v2": [30, 10, 50], "site": ["b", None, "c"]}
    )


@pytest.fixture
def two_units():
    times = pd.to_datetime(["2026-01-05 00:00"] * 2 + ["2026-01-05 01:00"] * 2)
    return pd.DataFrame({"time": times, "volume": [1, 11, 2, 22], "unit": ["m³", "kWh"] * 2})


def values(result):
    return result.drop(columns="time").to_dict("list")


def test_the_default_is_the_average_of_the_numbers_over_twenty_minutes(frame):
    result = rollup(frame)
    assert result["time"].dt.strftime("%H:%M").tolist() == ["00:00", "01:00"]
    assert values(result) == {"row": [1, 2], "v1": [2, 5], "v2": [20, 50], "site": ["b", "c"]}


def test_columns_that_are_not_listed_stay_in_place_with_their_first_value(frame):
    result = rollup(frame, value_column="v1")
    assert list(result) == list(frame)
    assert values(result) == {"row": [1, 2], "v1": [2, 5], "v2": [10, 50], "site": ["b", "c"]}


@pytest.mark.parametrize("names", ["v1,v2", "v1, v2", ["v1", "v2"]])
def test_several_value_columns_take_the_same_method(frame, names):
    assert rollup(frame, value_column=names, value_rollup="sum").loc[0, ["v1", "v2"]].tolist() == [4, 40]


def test_a_name_with_a_comma_is_not_split(frame):
    assert rollup(frame.rename(columns={"v1": "heat, kWh"}), value_column="heat, kWh")["heat, kWh"].tolist() == [2, 5]


@pytest.mark.parametrize(("listed", "v2"), [("v2", [10, 50]), ("", [2, 1])])
def test_a_blacklist_rolls_up_all_but_the_listed_the_date_and_the_row(frame, listed, v2):
    result = rollup(frame, value_column=listed, value_rollup="count", column_filter_type="Blacklist")
    assert values(result) == {"row": [1, 2], "v1": [2, 1], "v2": v2, "site": [1, 1]}


def test_advanced_gives_each_output_its_own_name_and_method(frame):
    result = rollup(frame, advanced={"low": ("v1", "min"), "high": ("v1", "max"), "v2": ("v2", "sum")})
    assert list(result) == ["row", "low", "high", "time", "v2", "site"]
    assert result.loc[0, ["low", "high", "v2"]].tolist() == [1, 3, 40]


def test_numbers_outside_the_valid_range_are_null(frame):
    result = rollup(frame, "day", advanced={"v1": ("v1", "average"), "n": ("v1", "count")}, valid={"v1": (3, 5)})
    assert result.loc[0, ["v1", "n"]].tolist() == [4, 2]


def test_identifiers_are_not_averaged_by_default(frame):
    result = rollup(frame.assign(meter_id=[7, 8, 9], serial=["007", "008", "009"], state=["1.5", "2.5", "off"]))
    assert result.loc[0, ["meter_id", "serial", "state"]].tolist() == [8, "008", 2]


@pytest.mark.parametrize("cell", ["12.5 kWh", "12,5kWh", "$12", "70°C"])
def test_a_column_with_units_in_its_cells_is_not_passed_over_in_silence(frame, caplog, cell):
    rollup(frame.assign(v2=cell))
    assert f"'v2' is not rolled up: values like '{cell}' are text" in caplog.text


def test_a_table_without_numbers_can_be_counted_but_not_averaged(frame):
    assert rollup(frame[["time", "site"]], "day", value_rollup="count")["site"].tolist() == [2]
    with pytest.raises(UserError, match="No column holds numbers"):
        rollup(frame[["time", "site"]])


def test_the_input_is_left_alone_and_not_shared(frame):
    frame = frame.sort_values("time")
    before = frame.copy()
    result = rollup(frame, "1m", value_rollup="first", valid={"v2": (0, 20)})
    result.iloc[:, 1] = 0
    assert_frame_equal(frame, before)


@pytest.mark.parametrize("name", ["time", None])
def test_the_dates_may_be_the_index(frame, name):
    assert rollup(frame.set_index("time").rename_axis(name))["v1"].tolist() == [2, 5]


@pytest.mark.parametrize("spelling", ["Two hours", "TWO_HOURS", "TwoHours", "2h", "2H", "2 hours"])
def test_an_interval_is_understood_in_any_spelling(frame, spelling):
    assert rollup(frame, spelling)["v1"].tolist() == [3]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("by", [None, "site"])
def test_no_rows_give_no_rows(frame, method, by):
    result = rollup(frame.iloc[:0], value_rollup=method, by=by)
    assert result.empty
    assert list(result) == list(frame)


def test_keys_are_rolled_up_apart_and_a_null_key_is_a_key(two_units, caplog):
    assert values(rollup(two_units, "day", value_rollup="sum", by="unit")) == {"volume": [33, 3], "unit": ["kWh", "m³"]}
    assert rollup(two_units.assign(unit=["m³", None] * 2), "day", by="unit")["volume"].tolist() == [1.5, 16.5]
    assert not caplog.text


def test_repeated_times_that_differ_in_a_text_column_are_pointed_out(two_units, caplog):
    rollup(two_units, "day")
    assert "differ in 'unit' ('m³' and 'kWh'). To keep them apart, pass --by 'unit'" in caplog.text


def test_a_column_of_end_times_is_not_taken_for_a_key(two_units, caplog):
    rollup(two_units.assign(unit=["02:00:00", "03:00:00"] * 2), "day")
    assert not caplog.text


@pytest.mark.parametrize("key", [["m³", "kWh"] * 2, [1, 2] * 2])
def test_increase_refuses_several_counters_as_one(two_units, key):
    with pytest.raises(UserError, match="--by 'unit'"):
        rollup(two_units.assign(unit=key), value_column="volume", value_rollup="increase")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"interval": "7m"}, r"Choose from: one minute \(1m\)"),
        ({"interval": "-1h"}, "--interval cannot be"),
        ({"interval": "1M"}, "1m or 1mo"),
        ({"value_rollup": "mode"}, "Choose from: first"),
        ({"value_column": "v3"}, "no column 'v3'. The columns are 'row'"),
        ({"date_column": "when"}, "no column 'when'"),
        ({"by": "v1", "value_column": "v1"}, "cannot also be"),
        ({"timezone": "Mars/Olympus"}, "not a time zone"),
        ({"stamped": "middle"}, "start, end"),
        ({"advanced": {"v2": ("v1", "sum")}}, "two columns called 'v2'"),
        ({"advanced": {"v1": "sum"}}, r"\(column, method\)"),
        ({"value_rollup": "increase", "rollover": 0}, "above 0"),
    ],
)
def test_a_mistake_is_named(frame, options, message):
    with pytest.raises(UserError, match=message):
        rollup(frame, **options)


def test_rollup_loads_neither_dagster_nor_numba():
    script = "import sys; from heat_rollups import rollup; print({'dagster', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
