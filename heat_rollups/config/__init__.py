"""This package holds heat_rollups.toml as validated models."""
