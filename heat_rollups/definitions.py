"""What workspace.yaml loads: the definitions of the project in the working directory."""

from heat_rollups.defs.assemble import standalone_definitions
from heat_rollups.pipeline.graph import Pipeline

defs = standalone_definitions(Pipeline.open())
