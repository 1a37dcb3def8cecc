"""This module compares our days with the days that other tasks have written to InfluxDB."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from heat_rollups.config.influxdb import InfluxTarget
from heat_rollups.connectors.influxdb.source import InfluxSource
from heat_rollups.core.arrays.tables import texts, values
from heat_rollups.core.time.spans import ALWAYS, DAY, HOUR, Span
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.stored import stored
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.publishing.influxdb import PublishStep, find_cut_over


class Comparison(NamedTuple):
    """A comparison has a row in `days` for each key, field and day: `ours`, `theirs` and `difference`, or NaN."""

    days: pd.DataFrame
    totalled: list[str]  # the fields whose days add up; the others are averaged

    def by_meter(self) -> pd.DataFrame:
        """Return a row for each meter and field, with figures over the days that both sides have."""
        groups = ["key", "field"]
        has_ours, has_theirs = self.days["ours"].notna(), self.days["theirs"].notna()
        shared = self.days[has_ours & has_theirs]
        sides = {"days": has_ours & has_theirs, "days_only_ours": ~has_theirs, "days_only_theirs": ~has_ours}
        table = self.days[groups].assign(**sides).groupby(groups).sum()
        figures = shared.groupby(groups)[["ours", "theirs", "difference"]]
        totals = figures.sum()
        adds_up = totals.index.get_level_values("field").isin(self.totalled)
        table = table.join(pd.concat([totals[adds_up], figures.mean()[~adds_up]]))
        table["percent"] = 100 * table["difference"] / table["theirs"].replace(0, np.nan)
        worst = shared.sort_values("difference", key=abs, ascending=False, kind="stable").drop_duplicates(groups)
        worst = worst.set_index(groups)[["difference", "day"]].set_axis(["largest_difference", "on_day"], axis=1)
        return table.join(worst).reset_index()

    def summary(self) -> list[str]:
        lines = []
        for field, days in self.days.groupby("field"):
            shared = days.dropna()
            if shared.empty:
                continue
            ours, theirs = shared[["ours", "theirs"]].agg("sum" if field in self.totalled else "mean")
            share = f" ({(ours - theirs) / theirs:+.2%})" if theirs else ""
            worst = shared.loc[shared["difference"].abs().idxmax()]
            lines.append(
                f"{field}: ours {ours:,.2f}, theirs {theirs:,.2f}{share} over {len(shared):,} meter-days. The largest "
                f"difference is {worst['difference']:+,.2f}, for {worst['key']} on {worst['day']}. Meter-days on one "
                f"side only: {days['theirs'].isna().sum():,} ours, {days['ours'].isna().sum():,} theirs."
            )
        return lines


def compare(daily: DailyStep, theirs: InfluxTarget, span: Span, keys: list[str], *, stamped_at_end: bool) -> Comparison:
    """Compare the built days of `span`, up to where this project began to publish under the same names."""
    project = daily.project
    if project.config.influxdb is None:
        raise UserError("compare reads from InfluxDB; add an [influxdb] table with its `url` to the configuration")
    built = project.store.spans(daily.name, span)
    if not built:
        raise UserError("none of those days is built yet; run `heat-rollups backfill --from DAY --to DAY` first")
    span = Span(built[0].start, built[-1].end)
    fields = [name for name in daily.columns if name != "final"]
    source = InfluxSource(project.config.influxdb, theirs.bucket, theirs.measurement, daily.key_column, fields)

    assert isinstance(project, Pipeline)
    cut_over = find_cut_over(project.graph.of_kind(PublishStep), theirs.bucket, theirs.measurement)
    asked = Span(span.start - DAY, span.end + DAY).clip(Span(ALWAYS.start, cut_over))
    points = source.read(asked)
    # Their day may follow another zone, so it is set beside the day of ours that holds its middle.
    middles = values(points, "time") + (-12 * HOUR if stamped_at_end else 12 * HOUR)
    ours = stored(daily, span.clip(Span(ALWAYS.start, cut_over)), keys, fields)
    sides = {}
    for side, table, times in (("ours", ours, values(ours, "time")), ("theirs", points, middles)):
        local = pd.to_datetime(times, utc=True).tz_convert(project.config.timezone)
        columns = {name: values(table, name).astype(float) for name in fields}
        frame = pd.DataFrame({"key": texts(table, "key").to_pandas(), "day": local.date, **columns})
        frame = frame[(times >= span.start) & (times < span.end) & (frame["key"].isin(keys) if keys else True)]
        sides[side] = frame.melt(["key", "day"], var_name="field", value_name=side).dropna()
    if sides["theirs"].duplicated(["key", "field", "day"]).any():
        raise UserError(f"{source} has several points for one meter and day; name the old daily bucket with --bucket")
    days = sides["ours"].merge(sides["theirs"], how="outer", on=["key", "field", "day"], sort=True)
    days["difference"] = days["ours"] - days["theirs"]
    if days["difference"].isna().all():
        raise UserError(
            f"{source} has no day of these meters in {project.show_span(span)} that other tasks wrote; "
            "name their daily figures with --bucket and --their-measurement"
        )
    days = days[days["field"].isin(sides["theirs"]["field"])]
    totalled = [name for name in fields if name.endswith(("_sum", "_estimated", "_count"))]
    totalled += [gauge.count for gauge in daily.config.gauges.values() if gauge.count]
    return Comparison(days[["key", "field", "day", "ours", "theirs", "difference"]], totalled)
