import dagster as dg

from heat_rollups.defs.assets.event_log import events_kept_open


def test_sqlite_folds_its_logs_in_once_at_the_end_and_every_event_is_there(tmp_path):
    def logs():
        return sorted(path.name for path in tmp_path.glob("history/runs/*-wal"))

    with dg.DagsterInstance.local_temp(str(tmp_path), {"telemetry": {"enabled": False}}) as instance:
        with events_kept_open(instance, ""):
            instance.report_runless_asset_event(dg.AssetMaterialization("tier"))
            assert logs() == [".db-wal", "index.db-wal"]
            assert len(instance.fetch_materializations(dg.AssetKey("tier"), limit=5).records) == 1
        assert logs() == []
        assert len(instance.fetch_materializations(dg.AssetKey("tier"), limit=5).records) == 1
