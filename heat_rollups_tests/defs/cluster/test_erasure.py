from contextlib import chdir

import sqlalchemy as sql

from heat_rollups.core.time.spans import DAY, Span
from heat_rollups.defs.backfill import backfill
from heat_rollups.pipeline.engine import alerts
from heat_rollups_tests.defs.cluster.clusters import POSTGRES_STORAGE, store_table
from heat_rollups_tests.pipeline.operate.erasure.test_forget import ANY_SPELLING, KEY, NEIGHBOUR, START, forget, use
from heat_rollups_tests.projects import HEAT, Clock, deliver, make_project
from heat_rollups_tests.traces import traces


def tables_naming(url, text):
    with sql.create_engine(url, poolclass=sql.NullPool).connect() as connection:
        names = [*sql.inspect(connection).get_table_names(), "pg_stats"]
        return {name for name in names if text in str(connection.exec_driver_sql(f"SELECT * FROM {name}").all())}


def test_a_meter_is_erased_from_a_manifest_and_a_history_on_postgresql(tmp_path, database):
    project = make_project(tmp_path, HEAT + store_table(), start="2026-01-30", clock=Clock("2026-02-02"))
    (tmp_path / "dagster.yaml").write_text(POSTGRES_STORAGE + "telemetry:\n  enabled: false\n")
    deliver(project, use(KEY, days=1), use(NEIGHBOUR, days=3))
    alerts.alert(project, "silence", "A meter is silent", f"No readings from {KEY}.")
    with chdir(tmp_path):
        assert backfill(project, Span(START + 2 * DAY, START + 3 * DAY)) == {}
    with sql.create_engine(database, poolclass=sql.NullPool).begin() as connection:
        connection.exec_driver_sql("ANALYZE")  # as autovacuum does by itself
    assert tables_naming(database, ANY_SPELLING) > {"event_logs", "heat_rollups_notes_4", "pg_stats"}
    assert "PostgreSQL's write-ahead log" in forget(project)
    assert not tables_naming(database, ANY_SPELLING) and not traces(tmp_path, ANY_SPELLING)
