"""Which network and key a command uses: flags, then FEDMERIT_* variables, then a profile."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from fedmerit.errors import InputError

if TYPE_CHECKING:
    from eth_typing import ChecksumAddress

    from fedmerit.chain.connection import Chain
    from fedmerit.chain.factory import Factory
    from fedmerit.chain.sender import Sender
    from fedmerit.chain.task import Task
    from fedmerit.chain.token import Token
    from fedmerit.documents.profile import Profile
    from fedmerit.ipfs.kubo import Kubo
    from fedmerit.store import Store

PASSWORD_VARIABLE = "FEDMERIT_PASSWORD"

_OR_DEVNET = ", or start a local network with `fedmerit devnet up`"
_OPTIONS = {
    "rpc": ("URL", "The chain's JSON-RPC endpoint."),
    "ipfs": ("URL", "Kubo's API."),
    "factory": ("ADDRESS", "The task factory."),
    "token": ("ADDRESS", "The ERC-20 token."),
    "key": ("NAME", "A key's name, or a keystore file."),
    "profile": ("NAME", "Saved settings.  [default: those of `deploy`, else of `devnet up`]"),
}


def with_settings(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command these options, and pass them to it as one `Settings`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def wrapper(**arguments: Any) -> None:
            given = {name: arguments.pop(name) for name in (*names, "profile")}
            command(Settings(given), **arguments)

        decorated: Callable[..., None] = wrapper
        for name in reversed((*names, "profile")):
            metavar, text = _OPTIONS[name]
            variable = f"FEDMERIT_{name.upper()}"
            option = click.option(f"--{name}", metavar=metavar, envvar=variable, help=text)
            decorated = option(decorated)
        return decorated

    return decorate


class Settings:
    def __init__(self, given: dict[str, str | None]) -> None:
        self.given = given

    def get(self, name: str) -> str | None:
        return self.given.get(name) or getattr(self.profile, name)

    def require(self, name: str) -> str:
        if value := self.get(name):
            return value
        otherwise = "; `fedmerit key new` makes one" if name == "key" else _OR_DEVNET
        raise InputError(f"No {name} is set. Use --{name} or FEDMERIT_{name.upper()}{otherwise}.")

    @functools.cached_property
    def profile(self) -> Profile:
        from fedmerit.documents.profile import DEFAULT, DEVNET, Profile, profile_path

        if name := self.given.get("profile"):
            if profile := Profile.load(name):
                return profile
            raise InputError(f"There is no profile {name!r} in {profile_path(name).parent}.")
        return Profile.load(DEFAULT) or Profile.load(DEVNET) or Profile()

    @functools.cached_property
    def chain(self) -> Chain:
        from fedmerit.chain.connection import Chain

        return Chain(self.require("rpc"))

    def kubo(self) -> Kubo:
        from fedmerit.ipfs.kubo import Kubo

        kubo = Kubo(self.require("ipfs"))
        kubo.check()
        return kubo

    def store(self) -> Store:
        from fedmerit.store import Store

        return Store(self.kubo())

    def factory(self) -> Factory:
        from fedmerit.chain.factory import Factory

        return Factory.at(self.chain, self.require("factory"))

    def token(self) -> Token:
        from fedmerit.chain.token import Token

        return Token.at(self.chain, self.require("token"))

    def task(self, address: str) -> Task:
        from fedmerit.chain.connection import parse_address
        from fedmerit.chain.task import Task

        return Task.at(self.chain, parse_address(address, "a task"))

    def sender(self, key: str | None = None) -> Sender:
        from fedmerit.chain.keys import unlock
        from fedmerit.chain.sender import Sender

        name = key or self.require("key")
        return Sender(self.chain, unlock(name, lambda: password(f"Password of {name}")))

    def address(self, who: str | None) -> ChecksumAddress:
        """Of an address, of a key's name, or with None of the key that is set."""
        from fedmerit.chain.connection import parse_address
        from fedmerit.chain.keys import address_of

        who = who or self.require("key")
        return parse_address(who, "an account") if who.startswith("0x") else address_of(who)


def password(prompt: str, repeat: bool = False) -> str:
    """Never a flag, since other users of a machine can read a process's arguments."""
    if PASSWORD_VARIABLE in os.environ:
        return os.environ[PASSWORD_VARIABLE]
    if not sys.stdin.isatty():
        raise InputError(f"A password is needed, with no terminal to ask. Set {PASSWORD_VARIABLE}.")
    return str(click.prompt(prompt, hide_input=True, confirmation_prompt=repeat, err=True))
