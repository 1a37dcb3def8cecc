"""This module opens the project's Dagster instance, and says how to mend a fault in its PostgreSQL storage."""

import os

import dagster as dg
import yaml

from heat_rollups.config.cluster import postgres_url, require_extra
from heat_rollups.errors import UserError
from heat_rollups.pipeline.graph import Pipeline

_MEND = "in dagster.yaml, write storage: {postgres: {postgres_url: {env: VARIABLE}}}"


def open_instance(project: Pipeline) -> dg.DagsterInstance:
    """Open the instance, and make the project the working directory, since dagster.yaml's paths are relative."""
    if not (project.root / "dagster.yaml").is_file():
        raise UserError(f"{project.root} has no dagster.yaml; copy one from a project made by `heat-rollups init`")
    os.chdir(project.root)
    storage = (yaml.safe_load((project.root / "dagster.yaml").read_bytes()) or {}).get("storage") or {}
    if "postgres" not in storage:
        if project.config.workers:
            raise UserError(f"[workers] need Dagster's storage on PostgreSQL; {_MEND}")
        return dg.DagsterInstance.from_config(str(project.root))

    require_extra("PostgreSQL storage in dagster.yaml", "dagster_postgres")
    from dagster_postgres.utils import DagsterPostgresException

    setting = (storage["postgres"] or {}).get("postgres_url")
    if not isinstance(setting, dict):
        raise UserError(f"Dagster shows its storage settings in the UI and in process lists; {_MEND}")
    postgres_url(setting["env"])
    try:
        return dg.DagsterInstance.from_config(str(project.root))
    except DagsterPostgresException as error:
        cause = getattr(error.__cause__, "orig", error)
        raise UserError(f"the database in {setting['env']} cannot be used: {str(cause).strip()}") from None
