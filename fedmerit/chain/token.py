"""The ERC-20 that a task pays in, and amounts of it."""

from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from typing import Self

from eth_typing import ChecksumAddress

from fedmerit.chain.connection import Chain, parse_address
from fedmerit.chain.contract import Contract
from fedmerit.chain.sender import Sender
from fedmerit.errors import FedmeritError, InputError

_MAX_UNITS = 2**112 - 1


class Token(Contract):
    ARTIFACT = "RewardToken"

    @classmethod
    def at(cls, chain: Chain, address: str) -> Self:
        token = cls(chain, parse_address(address, "a token"))
        token._probe("decimals", "ERC-20 token", "Check the token's address.")
        return token

    @cached_property
    def decimals(self) -> int:
        return int(self.read("decimals"))

    def units(self, tokens: Decimal) -> int:
        """Whole tokens as the contract's integer."""
        # The magnitude comes first, since 1e999999999 would take long to write out.
        if tokens.is_finite() and abs(tokens.adjusted()) < 100:
            units = Fraction(tokens) * 10**self.decimals
            if 0 <= units <= _MAX_UNITS and units.denominator == 1:
                return int(units)
        raise InputError(
            f"{tokens} is not an amount of this token: it takes 0 to {self.text(_MAX_UNITS)}, with "
            f"at most {self.decimals} decimal places."
        )

    def text(self, units: int) -> str:
        """The exact number of whole tokens."""
        whole, part = divmod(units, 10**self.decimals)
        return f"{whole}.{part:0{self.decimals}}".rstrip("0").rstrip(".")

    def balance(self, owner: ChecksumAddress) -> int:
        return int(self.read("balanceOf", owner))

    def require(self, owner: ChecksumAddress, units: int, purpose: str) -> None:
        if (balance := self.balance(owner)) < units:
            raise FedmeritError(
                f"{owner} has too few tokens: {self.text(balance)}, where {purpose} takes "
                f"{self.text(units)}. Send it more of the token at {self.address}; on a devnet, "
                f"run `fedmerit fund {owner}`."
            )

    def transfer(self, sender: Sender, to: ChecksumAddress, units: int) -> None:
        self.require(sender.address, units, "the transfer")
        sender.send(self.call("transfer", to, units))

    def allow(self, sender: Sender, spender: ChecksumAddress, units: int) -> None:
        allowed = self.read("allowance", sender.address, spender)
        if allowed >= units:
            return
        if allowed:  # some tokens change an allowance only from zero
            sender.send(self.call("approve", spender, 0))
        sender.send(self.call("approve", spender, units))
