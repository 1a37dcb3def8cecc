"""What workspace.yaml loads: the definitions of the project in the working directory."""

from heat_rollups.defs.assemble import build_definitions
from heat_rollups.pipeline.graph import Pipeline

defs = build_definitions(Pipeline.open())
