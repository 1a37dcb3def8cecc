import math
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from heat_rollups.connectors.influxdb.source import InfluxSource
from heat_rollups.connectors.influxdb.syntax import escape_measurement, escape_name
from heat_rollups.core.time.spans import DAY, HOUR, MINUTE, SECOND, Span
from heat_rollups.errors import UserError
from heat_rollups_tests.influx_proxy import proxy_to

START = 20_458 * DAY  # Monday 2026-01-05, on which a shard starts
FIRST_HOUR = Span(START, START + HOUR)


def source_of(influx, bucket, measurement="m", key="id", fields=("e", "t"), optional=()):
    return InfluxSource(influx.connection, bucket, measurement, key, fields, optional)


def rows(table):
    return sorted(
        (key, time - START, *(None if math.isnan(value) else value for value in values))
        for time, key, *values in zip(*table.to_pydict().values(), strict=True)
    )


def test_reads_a_half_open_span_to_the_nanosecond(influx):
    bucket = influx.bucket()
    influx.write(
        bucket,
        f"m,id=a e=1 {START - 1}",
        f"m,id=a e=4000000.123456789,t=70i {START}",
        f"m,id=b t=5i {START + HOUR - 1}",
        f"m,id=b e=1e-9 {START + 1}",
        f"m,id=b e=9 {START + HOUR}",
    )
    table = source_of(influx, bucket, optional=["absent"]).read(FIRST_HOUR)
    assert rows(table) == [
        ("a", 0, 4000000.123456789, 70, None),
        ("b", 1, 1e-9, None, None),
        ("b", HOUR - 1, None, 5, None),
    ]
    assert table.schema.types == [pa.int64(), pa.dictionary(pa.int32(), pa.string()), *[pa.float64()] * 3]
    assert source_of(influx, bucket, optional=["absent"]).read(Span(0, HOUR)).schema == table.schema


def test_threads_read_series_that_span_chunks(influx):
    bucket = influx.bucket()
    influx.write(bucket, *(f"m,id={key} e={n} {START + n * SECOND}" for key in "ab" for n in range(10_500)))
    source = source_of(influx, bucket, fields=["e"])
    with ThreadPoolExecutor(4) as pool:
        tables = list(pool.map(source.read, [Span(START, START + DAY)] * 4))
    assert [rows(table) for table in tables] == [[(key, n * SECOND, n) for key in "ab" for n in range(10_500)]] * 4


def test_odd_names_round_trip(influx):
    keys = ["a b", "a,b", "a=b", 'say "x', "it's", "a\\b", "Åby 水", " edge ", '"values":[[1]]}', "007"]
    bucket, measurement, tag, field = (
        influx.bucket("raw" if influx.client.major == 3 else "r 'aw"),
        'm "x", y',
        "the id",
        'e"; DROP',
    )
    line = f"{escape_measurement(measurement)},{escape_name(tag)}=%s {escape_name(field)}=1 {START}"
    for key in keys:
        influx.write(bucket, line % escape_name(key))
    source = source_of(influx, bucket, measurement, tag, [field])
    assert rows(source.read(FIRST_HOUR)) == [(key, 0, 1) for key in sorted(keys)]
    assert list(source.fingerprints(FIRST_HOUR)) == [START]


def test_further_tags_leave_it_one_meter(influx):
    bucket = influx.bucket()
    influx.write(
        bucket, f"m,id=a,fw=1 e=1 {START}", f"m,id=a,probe=x t=70 {START}", f"m,id=a,fw=2 e=2,t=71 {START + 5}"
    )
    assert rows(source_of(influx, bucket).read(FIRST_HOUR)) == [("a", 0, 1, 70), ("a", 5, 2, 71)]


def test_two_series_that_claim_one_reading_are_named(influx):
    bucket = influx.bucket()
    influx.write(bucket, f"m,id=0 e=1 {START}", f"m,id=a,gw=north e=1 {START}", f"m,id=a,gw=south e=2 {START}")
    with pytest.raises(UserError, match="2026-01-05T00:00:00Z: gw=north,id=a and gw=south,id=a"):
        source_of(influx, bucket).read(FIRST_HOUR)


def test_a_point_without_the_key_is_never_a_meter(influx):
    bucket = influx.bucket()
    influx.write(bucket, f"m,id=a e=1 {START}", f"m,site=x e=2 {START}")
    with pytest.raises(UserError, match=r"without the tag 'id' \(site=x\)"):
        source_of(influx, bucket).read(FIRST_HOUR)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"key": "ID"}, "no tag 'ID'.*'id'"),
        ({"fields": ["E", "T"]}, "no field 'E', 'T'.*'e'"),
        ({"fields": ["E"], "optional": ["e"]}, "no field 'E'"),
        ({"measurement": "M"}, "no measurement 'M'.*'m'"),
    ],
)
def test_a_mistyped_name_is_an_error_that_lists_the_real_ones(influx, mistake, message):
    bucket = influx.bucket()
    influx.write(bucket, f"m,id=a e=1 {START}")
    source = source_of(influx, bucket, **mistake)
    for span in (FIRST_HOUR, Span(0, HOUR)):
        with pytest.raises(UserError, match=message):
            source.read(span)
    with pytest.raises(UserError, match=message):
        source.earliest()


def test_a_missing_bucket_is_an_error_and_an_empty_one_is_not(influx):
    empty = source_of(influx, influx.bucket())
    assert (empty.read(FIRST_HOUR).num_rows, empty.fingerprints(FIRST_HOUR), empty.earliest()) == (0, {}, None)
    missing = source_of(influx, influx.name("nowhere"))
    for ask in (lambda: missing.read(FIRST_HOUR), lambda: missing.fingerprints(FIRST_HOUR), missing.retention):
        with pytest.raises(UserError, match=r"no bucket '\w+nowhere'"):
            ask()


def test_text_and_booleans_are_read_and_fingerprinted(influx):
    bucket = influx.bucket()
    influx.write(bucket, f'm,id=a e="1.5",t=true {START}', f'm,id=a e="unavailable ]]}}",t=false {START + 1}')
    source = source_of(influx, bucket)
    assert rows(source.read(FIRST_HOUR)) == [("a", 0, 1.5, 1), ("a", 1, None, 0)]
    before = source.fingerprints(FIRST_HOUR)
    influx.write(bucket, f'm,id=a e="1.6" {START}')
    assert source.fingerprints(FIRST_HOUR)[START] != before[START]


def test_a_field_whose_type_differs_between_shards_gives_every_reading(influx):
    influx.skip_on_3("gives a field one type")
    bucket = influx.bucket()
    weeks = [START + week * 7 * DAY for week in range(5)]
    written, meant = ['"1.5"', "2.5", "3i", "true", '"5"'], [1.5, 2.5, 3, 1, 5]
    influx.write(bucket, *(f"m,id=a e={value} {time}" for value, time in zip(written, weeks, strict=True)))
    source = source_of(influx, bucket, fields=["e"])
    every = [("a", time - START, value) for time, value in zip(weeks, meant, strict=True)]
    fingerprints = source.fingerprints(Span(START, weeks[-1] + HOUR))
    assert (list(fingerprints), source.earliest()) == (weeks, START)
    for first, start in enumerate(weeks):
        assert rows(source.read(Span(start, weeks[-1] + HOUR))) == every[first:]
        assert source.fingerprints(Span(start, start + HOUR)) == {start: fingerprints[start]}


@pytest.mark.parametrize(
    "mended",
    [[(1, 10), (2, 21), (3, 30)], [(1, 10), (3, 20), (2, 30)], [(0, 10), (2, 20), (4, 30)]],
    ids=["a timestamp", "two values swapped", "changes that cancel out"],
)
def test_a_correction_that_keeps_the_count_and_sum_changes_the_fingerprint(influx, mended):
    def fingerprint(name, readings):
        bucket = influx.bucket(name)
        influx.write(bucket, *(f"m,id=a e={value} {START + minute * MINUTE}" for value, minute in readings))
        return source_of(influx, bucket).fingerprints(FIRST_HOUR)

    first = [(1, 10), (2, 20), (3, 30)]
    assert fingerprint("first", first) == fingerprint("same", first) != fingerprint("mended", mended)


def test_a_pull_asks_for_its_readings_once_and_the_next_read_asks_anew(influx):
    bucket = influx.bucket()
    influx.write(bucket, f"m,id=a e=1,t=70 {START}")
    with proxy_to(influx.url) as proxy:
        source = InfluxSource(influx.connection.model_copy(update={"url": proxy.url}), bucket, "m", "id", ["e"])
        source.fingerprints(FIRST_HOUR)
        assert rows(source.read(FIRST_HOUR)) == [("a", 0, 1)]
        assert sum(b"SELECT" in request for request in proxy.requests) == 1
        influx.write(bucket, f"m,id=a e=2 {START}")
        assert rows(source.read(FIRST_HOUR)) == [("a", 0, 2)]


@pytest.mark.parametrize("edge", [START, START + 30 * MINUTE, START + 15 * MINUTE])
def test_a_fingerprint_changes_with_its_own_hour_only(influx, edge):
    bucket = influx.bucket()
    times = range(edge - 2 * HOUR, edge + HOUR, 10 * MINUTE)
    influx.write(bucket, *(f"m,id={key} e={4e6 + n / 7} {time}" for key in "ab" for n, time in enumerate(times)))
    source, span = source_of(influx, bucket), Span(edge - 30 * HOUR, edge + 30 * HOUR)
    before = source.fingerprints(span)
    assert sorted(before) == [edge - 2 * HOUR, edge - HOUR, edge]
    changes = [
        f"m,id=a e=4000001.5724 {edge - 10 * MINUTE}",
        f"m,id=a t=0 {edge - HOUR}",
        f"m,id=c,new=tag e=0 {edge - 1}",
    ]
    for change in changes:
        influx.write(bucket, change)
        after = source.fingerprints(span)
        assert [hour for hour in after if after[hour] != before[hour]] == [edge - HOUR]
        assert all(source.fingerprints(Span(hour, hour + HOUR)) == {hour: after[hour]} for hour in after)
        before = after


def test_tells_the_retention_and_the_first_reading(influx):
    bucket = influx.bucket()
    influx.write(bucket, f"m,id=a e=1 {START + 9 * DAY}", f"m,id=z t=1 {START + 7}", f"m,id=a other=1 {START}")
    assert source_of(influx, bucket).earliest() == START + 7
    assert source_of(influx, bucket).retention() is None
    assert source_of(influx, influx.bucket("short", keep_hours=72)).retention() == 3 * DAY


YEAR = 365 * DAY


@pytest.mark.parametrize(
    ("early", "later", "first"),
    [
        ([0], 30, START),
        ([0], 1, START),
        ([0], 0, None),
        ([n * DAY for n in range(40)], 30, START),
        ([5, START - 4 * YEAR], 30, START),
        ([START - 15 * YEAR + n for n in range(20)], 30, START),
        ([0, *(START - 4 * YEAR + n * DAY for n in range(20))], 30, START - 4 * YEAR),
        ([START - n * YEAR for n in (3, 2, 1)], 30, START - 3 * YEAR),
    ],
    ids=["1970", "a young source", "nothing else", "for weeks", "two", "restarts", "a long gap", "read yearly"],
)
def test_the_first_reading_is_no_stray(influx, caplog, early, later, first):
    bucket = influx.bucket()
    influx.write(bucket, *(f"m,id=a e=1 {time}" for time in [*early, *range(START, START + later * HOUR, HOUR)]))
    assert source_of(influx, bucket).earliest() == first
    assert ("stray readings" in caplog.text) == (first != early[0])


@pytest.mark.parametrize("in_default", [None, "another,id=a e=1", "m,site=a x=1"])
def test_a_slash_names_a_retention_policy(influx, in_default):
    if in_default:
        influx.write(influx.bucket("db"), f"{in_default} {START}")
    other = influx.bucket("db/other")
    influx.write(other, f"m,id=a e=2 {START}")
    source = source_of(influx, other)
    assert rows(source.read(FIRST_HOUR)) == [("a", 0, 2, None)]
    assert (source.earliest(), source.retention(), list(source.fingerprints(FIRST_HOUR))) == (START, None, [START])
    assert source.check_names()
    with pytest.raises(UserError, match=r"no tag 'ID'.*'id'"):
        source_of(influx, other, key="ID").check_names()
