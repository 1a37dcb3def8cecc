"""This package holds the assets: their partitions, their checks, and the runs and events that Dagster keeps."""
