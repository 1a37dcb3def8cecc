"""The [lateness] table."""

from heat_rollups.config.fields import Model


class LatenessConfig(Model):
    schedule: str = "0 6 * * 1"
