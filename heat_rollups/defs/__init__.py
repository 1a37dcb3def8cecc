"""This package holds the Dagster definitions, which run the pipeline's steps and show them."""
