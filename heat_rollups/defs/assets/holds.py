"""This module shows the table of holds as an asset. It has no partitions, since a hold can reach back a year."""

from collections.abc import Sequence
from typing import Any

import dagster as dg

from heat_rollups.defs.assets.partitions import Partitions
from heat_rollups.pipeline.billing.holds import Hold, held_keys
from heat_rollups.pipeline.billing.review_sheet import review_cells
from heat_rollups.pipeline.operate.problems import ProblemFinder
from heat_rollups.pipeline.project.project import Project
from heat_rollups.pipeline.steps.cascade import DailyStep

_COLUMNS = ("meter", "at stake", "since", "until", "reason")
_HOLDS_SHOWN = 50


def make_holds_asset(daily: DailyStep, keys: Partitions, finder: ProblemFinder) -> dg.AssetsDefinition:
    @dg.asset(
        key=keys.holds_asset(daily.measurement),
        deps=[keys.asset(daily)],
        group_name=keys.name(daily.measurement),
        description="The meters that cannot be invoiced, and why. One row is one trouble on one meter, the largest "
        "first, as in `heat-rollups review`. It keeps itself up to date.",
    )
    def holds() -> dg.MaterializeResult:
        return dg.MaterializeResult(metadata=_page(daily, finder.holds(daily)))

    return holds


def show_holds(instance: dg.DagsterInstance, keys: Partitions, daily: DailyStep, found: Sequence[Hold]) -> None:
    """Materialize the asset without a run, unless the UI shows these holds already."""
    now = dg.AssetMaterialization(keys.holds_asset(daily.measurement), metadata=_page(daily, found))
    records = instance.fetch_materializations(now.asset_key, limit=1).records
    shown = records[0].asset_materialization if records else None
    if shown is None or shown.metadata != now.metadata:
        instance.report_runless_asset_event(now)


def link_to_desk(project: Project) -> dict[str, Any]:
    return {"desk": dg.MetadataValue.url(project.config.desk.address())}


def _page(daily: DailyStep, found: Sequence[Hold]) -> dict[str, Any]:
    """Return the asset's metadata. The holds are a table and not Markdown, so that a meter's name stays text."""
    rows = [dict(zip(_COLUMNS, review_cells(daily, hold), strict=True)) for hold in found[:_HOLDS_SHOWN]]
    schema = dg.TableSchema([dg.TableColumn(name) for name in _COLUMNS])
    return {
        "held_meters": len(held_keys(found)),
        "holds": dg.MetadataValue.table([dg.TableRecord({**row}) for row in rows], schema),
    } | link_to_desk(daily.project)
