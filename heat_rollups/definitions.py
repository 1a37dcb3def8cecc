"""These are the definitions of the project in the working directory, which workspace.yaml loads."""

from heat_rollups.defs.assemble import standalone_definitions
from heat_rollups.pipeline.graph import Pipeline

defs = standalone_definitions(Pipeline.open())
