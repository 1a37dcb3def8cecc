"""This package reads and checks a file of readings, and changes nothing that the store lists."""

from heat_rollups.pipeline.intake.options import IngestOptions
from heat_rollups.pipeline.intake.receive.file import SET_ASIDE_FOLDER, Flaw, Received, has_header, receive

__all__ = ["SET_ASIDE_FOLDER", "Flaw", "IngestOptions", "Received", "has_header", "receive"]
