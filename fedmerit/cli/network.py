"""`devnet` and `deploy`."""

import logging
import sys

import click

from fedmerit.cli import options
from fedmerit.cli.output import print_fields
from fedmerit.cli.settings import Settings, with_settings

log = logging.getLogger(__name__)


@click.group()
def devnet() -> None:
    """Run a chain and an IPFS daemon on this machine."""


@devnet.command()
@click.option(
    "--chain",
    type=click.Choice(["anvil", "ganache"]),
    help="Ganache needs Node.  [default: the one that the devnet has, else anvil]",
)
@options.as_json
def up(chain: str | None, as_json: bool) -> None:
    """Start a chain and Kubo in the background, deploy the contracts and fund nine keys."""
    from fedmerit.devnet.provision import FUNDED_KEYS, bring_up
    from fedmerit.documents.profile import DEFAULT, DEVNET, Profile

    bring_up(chain)
    _print_devnet(as_json)
    log.info("Funded keys: %s, and %s to %s.", *FUNDED_KEYS[:2], FUNDED_KEYS[-1])
    if Profile.load(DEFAULT):
        log.warning("Commands use the profile `default`, unless --profile %s.", DEVNET)
    log.info("Next: fedmerit task create task.toml")


@devnet.command()
@click.option("--erase", is_flag=True, help="Also delete its chain and its models.")
def down(erase: bool) -> None:
    """Stop the devnet. Its chain and models are kept for the next start."""
    from fedmerit.devnet import provision

    log.info("Stopped the devnet." if provision.devnet().stop() else "The devnet was not running.")
    if erase:
        provision.erase()
        log.info("Erased its chain and its models.")


@devnet.command()
@options.as_json
def status(as_json: bool) -> None:
    """Show the devnet's addresses. Exits 1 if it is not running."""
    if not _print_devnet(as_json):
        log.info("Start it with `fedmerit devnet up`.")
        sys.exit(1)


@click.command()
@click.option("--token", metavar="ADDRESS", help="Pay in this ERC-20.  [default: deploy one]")
@options.as_json
@with_settings("key", "rpc", "ipfs")
def deploy(settings: Settings, token: str | None, as_json: bool) -> None:
    """Deploy the contracts to any EVM chain, and save them in a profile."""
    from fedmerit.chain.deployment import deploy_factory, deploy_token, gas_to_deploy
    from fedmerit.chain.token import Token
    from fedmerit.documents.profile import DEFAULT, profile_path

    # The profile that is named may not exist yet.
    name = settings.given["profile"] or DEFAULT
    path = profile_path(name)
    if not path.exists():
        settings.given["profile"] = None
    sender = settings.sender()
    chosen = Token.at(settings.chain, token) if token else None
    sender.require_gas(gas_to_deploy(with_token=chosen is None))  # or half is paid for in vain
    factory = deploy_factory(sender)
    chosen = chosen or deploy_token(sender)
    contracts: dict[str, str | None] = {"factory": factory.address, "token": chosen.address}
    print_fields(contracts, as_json)
    if not path.exists() and settings.get("rpc") != settings.profile.rpc:
        contracts["ipfs"] = settings.given["ipfs"]  # not that of another network's profile
    settings.as_profile().model_copy(update=contracts).save(name)
    log.info("Saved as the profile %r, in %s.", name, path)


def _print_devnet(as_json: bool) -> bool:
    from fedmerit.devnet import provision
    from fedmerit.documents.profile import DEVNET, Profile

    daemons = provision.devnet()
    fields: dict[str, object] = {"running": False}
    if daemons.running() and (profile := Profile.load(DEVNET)):
        fields = {"running": True, "chain": daemons.chain}
        fields |= profile.model_dump(include={"rpc", "ipfs", "factory", "token"})
        fields["logs"] = [str(path) for path in daemons.logs.values()]
    print_fields(fields, as_json)
    return bool(fields["running"])


COMMANDS = (devnet, deploy)
