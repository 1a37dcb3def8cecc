"""The inbox: files dropped there are taken in once they seem whole, moved out of the way, and watched for more."""

from heat_rollups.pipeline.intake.inbox.empty import Emptied, empty_inbox
from heat_rollups.pipeline.intake.inbox.watch import names_on_arrival, whole_files

__all__ = ["Emptied", "empty_inbox", "names_on_arrival", "whole_files"]
