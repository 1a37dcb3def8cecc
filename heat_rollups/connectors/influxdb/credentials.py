"""The credentials in the environment, and keeping them out of messages."""

import base64
import json
import os
from contextlib import suppress

from heat_rollups.config.influxdb import InfluxConnection
from heat_rollups.errors import UserError


def authorization(connection: InfluxConnection) -> str:
    """The value of the Authorization header; empty if there are no credentials."""
    if token := os.environ.get(connection.token_env, "").strip():
        if not (token.isascii() and token.isprintable()):
            raise UserError(f"{connection.token_env} holds characters that no token has; copy it in again")
        return f"Token {token}"
    if username := os.environ.get(connection.username_env):
        password = os.environ.get(connection.password_env, "")
        return "Basic " + base64.b64encode(os.fsencode(f"{username}:{password}")).decode()
    return ""


def quote(connection: InfluxConnection, said: bytes | str) -> str:
    """The server's own words, shortened, and without the credentials that a proxy may have echoed."""
    text = said.decode(errors="replace") if isinstance(said, bytes) else said
    with suppress(ValueError, KeyError, AttributeError, TypeError):
        document = json.loads(text)
        text = str(document.get("message") or document["error"])
        text += f": {document['data']['error_message']}"  # where 3.x gives the cause of a refused write
    for secret in (authorization(connection).partition(" ")[2], os.environ.get(connection.password_env)):
        if secret:
            text = text.replace(secret, "***")
    return " ".join(text.split())[:400]
