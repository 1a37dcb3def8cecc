"""Dagster definitions: they run the pipeline's steps and show them."""
