"""This package makes the HTML report, and the small pictures in the Dagster UI."""
