"""What workspace.yaml loads: the definitions of the project in the working directory."""

from heat_rollups.defs.assemble import build_definitions
from heat_rollups.pipeline.project import Project

defs = build_definitions(Project.open())
