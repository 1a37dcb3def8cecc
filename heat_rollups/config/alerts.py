"""The [alerts] table. A URL is a secret, so the table only names the variable that holds it."""

import re

from pydantic import field_validator

from heat_rollups.config.fields import Model


class Alerts(Model):
    webhook_env: str | None = None
    apprise_env: str | None = None

    @field_validator("webhook_env", "apprise_env")
    @classmethod
    def _check_variable(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise ValueError('put the URL in an environment variable, and write its name here, as in "ALERT_URL"')
        return name
