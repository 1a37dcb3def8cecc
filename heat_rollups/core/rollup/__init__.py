"""This package rolls any table up into one row for each interval. `table.rollup` is the way in."""
