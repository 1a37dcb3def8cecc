"""The store is a set of immutable Parquet files, and the manifest that says which are current."""
