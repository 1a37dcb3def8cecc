"""This package lands readings and builds steps in plain Python, without Dagster."""
