"""The [alerts] table. A URL is a secret, so the table only names the variable that holds it."""

from heat_rollups.config.fields import Model, Variable


class AlertsConfig(Model):
    webhook_env: Variable | None = None
    apprise_env: Variable | None = None
