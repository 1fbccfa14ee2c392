"""`ipfs ...`, `task invite` and `task host`: what it takes to work across machines."""

from __future__ import annotations

import ipaddress
import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fedmerit.cli import options
from fedmerit.cli.listening import Listening
from fedmerit.cli.output import print_fields, print_json
from fedmerit.cli.settings import Settings, with_settings
from fedmerit.cli.task import task
from fedmerit.errors import InputError

if TYPE_CHECKING:
    from fedmerit.devnet.own_kubo import OwnKubo

log = logging.getLogger(__name__)


def _multiaddress(_ctx: click.Context, _option: click.Parameter, at: tuple[str, int] | None) -> Any:
    return at and f"/ip{ipaddress.ip_address(at[0]).version}/{at[0]}/tcp/{at[1]}"


@click.group()
def ipfs() -> None:
    """Run your own Kubo, with discovery and telemetry off."""


@ipfs.command()
@click.option(
    "--listen",
    metavar="ADDRESS:PORT",
    type=Listening(),
    callback=_multiaddress,
    help="Let peers connect at this address of yours.  [default: only dial out]",
)
@options.as_json
@with_settings("swarm_key")
def up(settings: Settings, listen: str | None, as_json: bool) -> None:
    """Start it in the background. Commands use it when no IPFS endpoint is set."""
    own = settings.kubo_of_swarm()
    own.up(listen)
    print_fields(_described(own), as_json)
    if settings.get("ipfs"):
        log.warning("FEDMERIT_IPFS or your profile names another Kubo, which commands will use.")


@ipfs.command()
def down() -> None:
    """Stop it. Its files are kept for the next start."""
    from fedmerit.devnet.own_kubo import OwnKubo

    running = OwnKubo.running()
    for own in running:
        own.down()
    log.info("Stopped your Kubo." if running else "Your Kubo was not running.")


@ipfs.command()
@options.as_json
def status(as_json: bool) -> None:
    """Show its addresses, with one daemon for each swarm. Exits 1 if none is running."""
    from fedmerit.devnet.own_kubo import OwnKubo

    daemons = [_described(own) for own in OwnKubo.running()]
    if as_json:
        print_json({"daemons": daemons})
    else:
        for fields in daemons:
            print_fields(fields)
    if not daemons:
        log.info("Your Kubo is not running. Start it with `fedmerit ipfs up`.")
        sys.exit(1)


@ipfs.command(name="swarm-key")
@click.argument("file", type=options.OUTPUT)
def swarm_key(file: Path) -> None:
    """Write a new key for a private swarm, which only daemons with the key can enter."""
    from fedmerit.ipfs.swarm_key import SwarmKey

    try:
        SwarmKey().write(file, replace=False)
    except FileExistsError:
        raise InputError(f"{file} exists, and a swarm may depend on it. Name another.") from None
    log.info("Wrote %s. It is a secret: send it to the members apart from the invite.", file)


@task.command()
@options.task_address
@click.option(
    "-o", "--out", type=options.OUTPUT, default="invite.json", show_default=True, help="The invite."
)
@click.option("--public-rpc", metavar="URL", help="For members, and with no secret in it.")
@click.option(
    "--peer",
    "peers",
    multiple=True,
    metavar="MULTIADDRESS",
    help="An IPFS peer that members can dial. May be repeated.  [default: your Kubo]",
)
@options.as_json
@with_settings("rpc", "ipfs", "factory")
def invite(
    settings: Settings,
    address: str,
    out: Path,
    public_rpc: str | None,
    peers: tuple[str, ...],
    as_json: bool,
) -> None:
    """Write the one file that members and auditors need. It holds no secret."""
    written = settings.invite_to(address, public_rpc, peers)
    written.write(out)
    print_fields(written.model_dump(exclude={"format"}, exclude_none=True), as_json)
    log.info("Wrote %s. Next, keep this running: fedmerit task host %s", out, out)
    key = " --swarm-key FILE" if written.swarm else ""
    log.info("And for each member: fedmerit node run --invite %s%s --data FILE", out.name, key)


@task.command()
@options.task_address
@options.as_json
@with_settings("key", "rpc", "ipfs")
def host(settings: Settings, address: str, as_json: bool) -> None:
    """Fetch and keep a task's files until it ends, for members that cannot reach each other.

    Run it on each machine whose Kubo the invite names. It exits 1 if a file never came.
    """
    from fedmerit.tasks import hosting
    from fedmerit.tasks.inviting import reachable_at

    hosted = settings.task(address)
    if not reachable_at(settings.kubo(stays=True)):
        log.warning("Members cannot dial this Kubo. Run `fedmerit ipfs up --listen ADDRESS:PORT`.")
    result = hosting.host(hosted, settings.store_of(hosted))
    print_fields(result._asdict() if as_json or result.missing else {"kept": result.kept}, as_json)
    if result.missing:
        log.warning("No peer delivered those. Run this again when the members are back online.")
        sys.exit(1)


def _described(own: OwnKubo) -> dict[str, object]:
    from fedmerit.ipfs.kubo import Kubo
    from fedmerit.tasks.inviting import reachable_at

    url = own.url or ""
    peers = reachable_at(Kubo(url))
    return {"ipfs": url, "reachable_at": peers, "private": bool(own.swarm), "log": str(own.log)}


COMMANDS = (ipfs,)
