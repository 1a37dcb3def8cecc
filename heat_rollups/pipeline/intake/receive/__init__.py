"""Reading and checking a file of readings. Nothing that the store lists changes yet."""

from heat_rollups.pipeline.intake.options import IngestOptions
from heat_rollups.pipeline.intake.receive.file import SET_ASIDE_FOLDER, Flaw, Received, has_header, receive

__all__ = ["SET_ASIDE_FOLDER", "Flaw", "IngestOptions", "Received", "has_header", "receive"]
