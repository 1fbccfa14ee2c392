import stat
from decimal import Decimal

import pytest
from eth_account import Account

from fedmerit.chain.connection import Chain
from fedmerit.cli.output import rounded


def test_a_key_with_a_password_signs_only_with_it(sponsor):
    assert "FEDMERIT_PASSWORD" in sponsor.refused(2, "key", "new", "locked")
    address = sponsor.json("key", "new", "locked", FEDMERIT_PASSWORD="sesame")["address"]
    assert sponsor.ok("key", "address", "locked").out == address + "\n"
    keystore = sponsor.folder / "home/keys/locked.json"
    assert stat.S_IMODE(keystore.stat().st_mode) == 0o600
    assert Account.from_key(Account.decrypt(keystore.read_text(), "sesame")).address == address
    assert "already exists" in sponsor.refused(2, "key", "new", "locked")

    sponsor.ok("fund", address, "--tokens", 7)
    give = ("fund", "member8", "--key", "locked", "--tokens", "2.5", "--coins", 0)
    assert "does not open" in sponsor.refused(2, *give, FEDMERIT_PASSWORD="barley")
    sponsor.ok(*give, FEDMERIT_PASSWORD="sesame")
    assert sponsor.json("balance", "locked")["tokens"] == "4.5"


def test_the_faucet_funds_the_key_that_the_environment_names(sponsor):
    address = sponsor.json("key", "new", "mine", "--no-password")["address"]
    assert sponsor.json("balance", address) == {"address": address, "tokens": "0", "coins": "0"}
    sponsor.ok("fund", address, FEDMERIT_KEY="mine")
    held = sponsor.json("balance", FEDMERIT_KEY="mine")
    assert held == {"address": address, "tokens": "10000", "coins": "1"}


def test_a_bare_chain_is_usable_after_deploy(newcomer, user, endpoints):
    assert "devnet up" in newcomer.refused(2, "task", "list")
    address = newcomer.json("key", "new", "mine.json", "--no-password")["address"]
    deploy = ("deploy", "--rpc", endpoints.rpc, "--ipfs", endpoints.ipfs, "--key", "mine.json")
    assert "gas" in newcomer.refused(1, *deploy)
    Chain(endpoints.rpc).request("anvil_setBalance", address, hex(10**18))
    deployed = newcomer.json(*deploy)

    # The profile holds all that is needed, in any working folder.
    newcomer.folder = user.folder
    supply = Decimal(newcomer.json("balance")["tokens"])
    task = newcomer.create_task("--budget", "0.5")
    assert Decimal(newcomer.json("balance")["tokens"]) == supply - Decimal("0.5")
    assert newcomer.json("task", "status", task)["token"] == deployed["token"]

    again = newcomer.json("deploy", "--profile", "second", "--token", deployed["token"])
    assert again["token"] == deployed["token"]
    assert newcomer.json("task", "list", "--profile", "second")["tasks"] == []


@pytest.mark.parametrize(
    ("tokens", "shown"), [("0", "0.0000"), ("0.99999", "0.9999"), ("9" * 33, "9" * 33 + ".0000")]
)
def test_a_table_never_shows_more_than_was_paid(tokens, shown):
    assert rounded(tokens) == shown
