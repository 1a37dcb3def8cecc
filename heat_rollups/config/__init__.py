"""heat_rollups.toml as validated models."""
