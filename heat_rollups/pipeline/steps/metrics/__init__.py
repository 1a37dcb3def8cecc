"""Metrics: functions from frames to frames, run as steps. The built-in kinds are such functions too."""
