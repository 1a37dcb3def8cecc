"""The HTML report, and the small pictures of the Dagster UI."""
