"""The same tiers by Polars, DuckDB and pandas. They interpolate at hour edges, but know no counter rules.

    python -m benchmarks.peers NAME INPUT OUTPUT_FOLDER

Each prints the seconds that its work took, after its imports. Raw files hold whole seconds, Wh and tenths of a degree.
The peers reduce those as they are, and scale only the hours' figures.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any

HOUR = 3600
DAY = 24 * HOUR
PER_KWH, PER_DEGREE = 1000, 10


def decode(raw: Path, out: Path) -> None:
    """Only reading the files: the bound for any engine on pyarrow."""
    import pyarrow.parquet as pq

    def read(path: Path) -> int:
        return (
            pq.ParquetFile(path, pre_buffer=False)
            .read(["time", "key", "energy_kwh", "supply_temp_c"], use_threads=False)
            .num_rows
        )

    with ThreadPoolExecutor(2) as pool:
        assert sum(pool.map(read, raw.glob("*.parquet")))


def polars(raw: Path, out: Path) -> None:
    import polars as pl

    _polars_tiers(pl.scan_parquet(raw / "*.parquet"), out, PER_KWH, PER_DEGREE)


def polars_ingest(file: Path, out: Path) -> None:
    _polars_tiers(_polars_raw(file, out, "%Y-%m-%dT%H:%M:%SZ").lazy(), out, 1, 1)


def _polars_raw(file: Path, out: Path, time_format: str) -> Any:
    """Sort once, drop repeats, which are then neighbours, and store raw."""
    import polars as pl

    if file.suffix == ".csv":
        scan = pl.scan_csv(file, schema_overrides={"substation_id": pl.Categorical})
        scan = scan.with_columns(pl.col("time").str.to_datetime(time_format))
    else:
        scan = pl.scan_parquet(file)
    time, key = pl.col("time"), pl.col("key").to_physical()
    raw = (
        scan.select(time.dt.epoch("s"), "energy_kwh", "supply_temp_c", key=pl.col("substation_id").cast(pl.Categorical))
        .sort(key.cast(pl.Int64) * 2**40 + time, maintain_order=True)
        .filter(((time != time.shift(-1)) | (key != key.shift(-1))).fill_null(True))
        .collect()
    )
    raw.write_parquet(out / "raw.parquet", compression="lz4", statistics=False)
    return raw


def polars_households(file: Path, out: Path) -> None:
    """For meters with at most one reading an hour. Each step gives a row for each hour's end that it passes."""
    import polars as pl

    time, energy, hour, key = map(pl.col, ("time", "energy_kwh", "hour", "key"))
    goes_on, temp = key == key.shift(-1), pl.col("supply_temp_c")
    steps = (
        _polars_raw(file, out, "%Y-%m-%d %H:%M:%SZ")
        .lazy()
        .with_columns(
            rate=pl.when(goes_on).then((energy.shift(-1) - energy) / (time.shift(-1) - time)).otherwise(0),
            hour=pl.int_ranges(time // HOUR, pl.when(goes_on).then(time.shift(-1) // HOUR).otherwise(time // HOUR + 1)),
        )
    )
    close = pl.col("close")
    hours = (
        steps.explode("hour")
        .with_columns(close=energy + pl.col("rate") * ((hour + 1) * HOUR - time))
        .select(
            key,
            hour,
            energy_sum=close - pl.when(key == key.shift()).then(close.shift()).otherwise(energy),
            temp=pl.when((hour == time // HOUR) & temp.is_between(1, 200)).then(temp),
        )
        .collect()
    )
    hours.write_parquet(out / "hourly.parquet", compression="lz4", statistics=False)
    temp = pl.col("temp")
    hours.group_by(key, day=hour // 24).agg(
        pl.col("energy_sum").sum(), mean=temp.mean(), least=temp.min(), most=temp.max(), count=temp.count()
    ).write_parquet(out / "daily.parquet")


def _polars_tiers(raw: Any, out: Path, per_kwh: int, per_degree: int) -> None:
    import polars as pl

    col = pl.col
    temp = pl.when(col("supply_temp_c").is_between(per_degree, 200 * per_degree)).then("supply_temp_c")
    hours = (
        raw.with_columns(temp=temp, hour=col("time") // HOUR * HOUR)
        .group_by("key", "hour")
        .agg(
            t0=col("time").min(),
            t1=col("time").max(),
            e0=col("energy_kwh").min(),
            e1=col("energy_kwh").max(),
            temp_mean=col("temp").mean(),
            temp_min=col("temp").min(),
            temp_max=col("temp").max(),
            sample_count=col("temp").count(),
            reading_count=pl.len(),
        )
        .collect(engine="streaming")
        .with_columns(col("e0", "e1") / per_kwh, col("temp_mean", "temp_min", "temp_max") / per_degree)
        .sort("hour")
    )
    t_next, e_next = col("t0").shift(-1).over("key"), col("e0").shift(-1).over("key")
    share = (col("hour") + HOUR - col("t1")) / (t_next - col("t1"))
    hours = hours.with_columns(close=(col("e1") + (e_next - col("e1")) * share).fill_null(col("e1")))
    hours = hours.with_columns(energy_sum=col("close") - col("close").shift().over("key").fill_null(col("e0")))
    hours.write_parquet(out / "hourly.parquet")
    hours.group_by("key", time=col("hour") // DAY * DAY).agg(
        col("energy_sum", "sample_count", "reading_count").sum(),
        col("temp_min").min(),
        col("temp_max").max(),
        temp_mean=(col("temp_mean") * col("sample_count")).sum() / col("sample_count").sum(),
    ).write_parquet(out / "daily.parquet")


def duckdb(raw: Path, out: Path) -> None:
    import duckdb

    connection = duckdb.connect(config={"preserve_insertion_order": False})
    connection.execute(
        f"""
        CREATE TABLE hours AS
        WITH reduced AS (
            SELECT key, time // {HOUR} * {HOUR} AS hour, min(time) t0, max(time) t1,
                   min(energy_kwh) / {PER_KWH} e0, max(energy_kwh) / {PER_KWH} e1, avg(temp) / {PER_DEGREE} temp_mean,
                   min(temp) / {PER_DEGREE} temp_min, max(temp) / {PER_DEGREE} temp_max, count(temp) sample_count,
                   count(*) reading_count
            FROM (SELECT *, if(supply_temp_c BETWEEN {PER_DEGREE} AND {200 * PER_DEGREE}, supply_temp_c, NULL) AS temp
                  FROM read_parquet(?))
            GROUP BY ALL
        ), closed AS (
            SELECT *, coalesce(e1 + (lead(e0) OVER w - e1) * (hour + {HOUR} - t1) / (lead(t0) OVER w - t1), e1) closing
            FROM reduced WINDOW w AS (PARTITION BY key ORDER BY hour)
        )
        SELECT *, closing - coalesce(lag(closing) OVER (PARTITION BY key ORDER BY hour), e0) energy_sum FROM closed
        """,
        [str(raw / "*.parquet")],
    )
    _duckdb_tiers(connection, out)


def _duckdb_tiers(connection: Any, out: Path) -> None:
    connection.table("hours").write_parquet(str(out / "hourly.parquet"))
    connection.sql(
        f"""
        SELECT key, hour // {DAY} * {DAY} AS time, sum(energy_sum) energy_sum, min(temp_min) temp_min,
               max(temp_max) temp_max, weighted_avg(temp_mean, sample_count) temp_mean,
               sum(sample_count)::BIGINT sample_count, sum(reading_count)::BIGINT reading_count
        FROM hours GROUP BY ALL
        """
    ).write_parquet(str(out / "daily.parquet"))


def duckdb_ingest(file: Path, out: Path) -> None:
    """De-duplication, raw stored, every hour between a meter's readings interpolated, and both tiers."""
    import duckdb

    connection = duckdb.connect(config={"preserve_insertion_order": False})
    connection.execute(
        f"""
        CREATE TABLE raw AS
        SELECT substation_id AS key, epoch_ms(time) // 1000 AS time, any_value(energy_kwh) energy,
               any_value(supply_temp_c) temp
        FROM read_{file.suffix[1:]}(?) GROUP BY ALL
        """,
        [str(file)],
    )
    connection.table("raw").write_parquet(str(out / "raw.parquet"))
    connection.execute(
        f"""
        CREATE TABLE hours AS
        WITH steps AS (
            SELECT key, time t0, lead(time, 1, time + 1) OVER w t1, lead(energy, 1, energy) OVER w - energy AS used,
                   if(temp BETWEEN 1 AND 200, temp, NULL) AS temp
            FROM raw WINDOW w AS (PARTITION BY key ORDER BY time)
        ), pieces AS (SELECT *, unnest(range(t0 // {HOUR} * {HOUR}, t1, {HOUR})) AS hour FROM steps)
        SELECT key, hour, sum(used * (least(t1, hour + {HOUR}) - greatest(t0, hour)) / (t1 - t0)) energy_sum,
               avg(if(t0 >= hour, temp, NULL)) temp_mean, min(if(t0 >= hour, temp, NULL)) temp_min,
               max(if(t0 >= hour, temp, NULL)) temp_max, count(if(t0 >= hour, temp, NULL)) sample_count,
               count_if(t0 >= hour)::BIGINT reading_count
        FROM pieces GROUP BY ALL
        """
    )
    _duckdb_tiers(connection, out)


def pandas(raw: Path, out: Path) -> None:
    import pandas as pd

    def reduce(path: Path) -> pd.DataFrame:
        rows = pd.read_parquet(path, columns=["time", "key", "energy_kwh", "supply_temp_c"])
        rows["temp"] = rows["supply_temp_c"].where(rows["supply_temp_c"].between(PER_DEGREE, 200 * PER_DEGREE))
        rows["hour"] = rows["time"] // HOUR * HOUR
        return rows.groupby(["key", "hour"], observed=True, sort=False, as_index=False).agg(
            t0=("time", "first"),
            t1=("time", "last"),
            e0=("energy_kwh", "first"),
            e1=("energy_kwh", "last"),
            temp_mean=("temp", "mean"),
            temp_min=("temp", "min"),
            temp_max=("temp", "max"),
            sample_count=("temp", "count"),
            reading_count=("time", "size"),
        )

    with ThreadPoolExecutor(2) as pool:
        hours = pd.concat(pool.map(reduce, raw.glob("*.parquet")), ignore_index=True).sort_values("hour")
    hours[["e0", "e1"]] /= PER_KWH
    hours[["temp_mean", "temp_min", "temp_max"]] /= PER_DEGREE
    hours[["t0", "t1"]] -= hours["hour"].min()
    following = hours.groupby("key")[["t0", "e0"]].shift(-1)
    share = (hours["hour"] - hours["hour"].min() + HOUR - hours["t1"]) / (following["t0"] - hours["t1"])
    hours["close"] = (hours["e1"] + (following["e0"] - hours["e1"]) * share).fillna(hours["e1"])
    hours["energy_sum"] = hours["close"] - hours.groupby("key")["close"].shift().fillna(hours["e0"])
    hours.to_parquet(out / "hourly.parquet")
    hours = hours.assign(time=hours["hour"] // DAY * DAY, temp_mean=hours["temp_mean"] * hours["sample_count"])
    merges = dict.fromkeys(("energy_sum", "temp_mean", "sample_count", "reading_count"), "sum")
    days = hours.groupby(["key", "time"], as_index=False).agg(merges | {"temp_min": "min", "temp_max": "max"})
    days.assign(temp_mean=days["temp_mean"] / days["sample_count"]).to_parquet(out / "daily.parquet")


if __name__ == "__main__":
    name, source, folder = sys.argv[1:]
    import_module("pyarrow.parquet" if name == "decode" else name.partition("_")[0])
    began = time.perf_counter()
    globals()[name](Path(source), Path(folder))
    print(time.perf_counter() - began)
