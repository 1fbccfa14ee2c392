"""An address and a port to listen at."""

import ipaddress
from typing import Any

import click


class Listening(click.ParamType[tuple[str, int]]):
    name = "address"

    def __init__(self, default_host: str = "") -> None:
        self._default_host = default_host

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        host, _, port = value.rpartition(":")
        try:
            address = ipaddress.ip_address(host.strip("[]") or self._default_host)
            if 0 < int(port) < 2**16:
                return str(address), int(port)
        except ValueError:
            pass
        wanted = f"{'a port, or ' if self._default_host else ''}an IP address and a port"
        raise click.BadParameter(f"{value!r} is not {wanted}, as in 192.0.2.1:4001.", ctx, param)
