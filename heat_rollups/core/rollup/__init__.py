"""The table rollup: any table, one row per interval. `table.rollup` is the way in."""
