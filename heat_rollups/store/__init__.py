"""Immutable Parquet files, and the manifest that says which are current."""
