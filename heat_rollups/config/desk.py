"""The [desk] table, which says where people find the desk."""

from pydantic import Field, field_validator

from heat_rollups.config.fields import Model

LOOPBACK = "127.0.0.1"


class DeskConfig(Model):
    port: int = Field(default=3100, ge=1, le=65535)
    url: str = ""  # the address at which a proxy offers the desk
    name_header: str = ""  # the header in which the proxy names the person who has logged in

    def address(self, month: str = "") -> str:
        """Return the link to the page of a month such as "2026-01", or else of the month that is to be closed next."""
        return f"{self.url or f'http://{LOOPBACK}:{self.port}'}/{month and f'?month={month}'}"

    @field_validator("url")
    @classmethod
    def _as_an_origin(cls, url: str) -> str:
        scheme, _, host = url.lower().removesuffix("/").partition("://")
        if url and (scheme not in ("http", "https") or not host or "/" in host):
            raise ValueError('give the desk a host of its own, with no path, as in "https://desk.example.org"')
        return url and f"{scheme}://{host.removesuffix(':443' if scheme == 'https' else ':80')}"
