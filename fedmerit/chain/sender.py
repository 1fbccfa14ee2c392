"""Signs transactions with one key, and sees each of them into a block."""

import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from eth_account.signers.local import LocalAccount
from eth_typing import ChecksumAddress
from hexbytes import HexBytes
from web3.exceptions import TransactionNotFound
from web3.types import TxReceipt

from fedmerit.chain.amounts import WEI_PER_COIN
from fedmerit.chain.connection import Chain, RawRevertError, RefusedError
from fedmerit.chain.reverts import RevertedError, explain
from fedmerit.errors import FedmeritError, UnreachableError

log = logging.getLogger(__name__)

_STUCK_SECONDS = 45.0
_DEV_STUCK_SECONDS = 12.0
_TRANSFER_GAS = 21_000
_NONCE_TRIES = 20
_FEE_RAISES = 8


class NoGasError(FedmeritError):
    """The key cannot pay for a transaction."""


@dataclass(frozen=True)
class Call:
    to: ChecksumAddress | None
    data: bytes = b""
    value: int = 0
    spare_gas: int = 0
    """For work that may fall to this transaction if another lands just before it."""


class Sender:
    def __init__(self, chain: Chain, key: LocalAccount, stuck_seconds: float | None = None):
        self.chain = chain
        self.key = key
        self.address = key.address
        self._stuck_seconds = stuck_seconds

    def send(self, call: Call) -> TxReceipt:
        """Raises `RevertedError` if the contract refuses, which mostly costs no gas."""
        for _ in range(_NONCE_TRIES):
            try:
                gas = self.estimate(call)  # also shows whether the call is still wanted
            except RevertedError:
                self._settle_pending()
                raise
            receipt = self._land(call, gas * 5 // 4 + call.spare_gas)
            if receipt is None:
                continue
            if receipt["status"] == 1:
                return receipt
            self.estimate(call)  # raises the reason
            raise RevertedError(f"Transaction {receipt['transactionHash'].to_0x_hex()} failed.")
        raise RefusedError(
            f"Other transactions of {self.address} keep taking this one's place. Stop whatever "
            "else uses the key, and try again."
        )

    def estimate(self, call: Call) -> int:
        transaction: Any = {"from": self.address, **_fields(call)}
        try:
            with self.chain.eth() as eth:
                return eth.estimate_gas(transaction, "pending")
        except RawRevertError as revert:
            raise explain(revert.data) from None
        except RefusedError:
            self.require_gas(1, call.value)
            raise

    def require_gas(self, gas: int, value: int = 0) -> None:
        require_wei(self.chain, self.address, gas * max(fees_now(self.chain).values()) + value)

    def _settle_pending(self) -> None:
        """A call may be refused only because it is pending from before a crash, and stuck there."""
        pending = self._nonce("pending")
        if pending > self._nonce("latest") and not self._mined(pending - 1):
            self._land(Call(self.address), _TRANSFER_GAS)

    def _land(self, call: Call, gas: int) -> TxReceipt | None:
        """None if another transaction of this key took the nonce."""
        nonce, fees = self._nonce("pending"), fees_now(self.chain)
        try:
            hashes = [self._broadcast(call, nonce, gas, fees)]
        except RefusedError:
            if self._nonce("pending") > nonce:
                return None
            require_wei(self.chain, self.address, gas * max(fees.values()) + call.value)
            raise
        for _ in range(_FEE_RAISES):
            if self._mined(nonce):
                return self._receipt_among(hashes)
            log.warning("A transaction is stuck; sending it again with a higher fee.")
            fees = {
                name: max(fees[name] * 5 // 4 + 1, now)
                for name, now in fees_now(self.chain).items()
            }
            self._clear_way_to(nonce, fees)
            with suppress(RefusedError):  # as when the last one has just been mined
                hashes.append(self._broadcast(call, nonce, gas, fees))
        if self._mined(nonce):
            return self._receipt_among(hashes)
        raise RefusedError(f"The chain at {self.chain.name} does not include our transactions.")

    def _broadcast(self, call: Call, nonce: int, gas: int, fees: dict[str, int]) -> HexBytes:
        fields: Any = {"chainId": self.chain.id, "nonce": nonce, "gas": gas, **fees}
        signed = self.key.sign_transaction(fields | _fields(call))
        with self.chain.eth() as eth:
            return eth.send_raw_transaction(signed.raw_transaction)

    def _clear_way_to(self, nonce: int, fees: dict[str, int]) -> None:
        """Earlier nonces block this one: stuck since before a crash, or lost in a reorganisation.

        An empty transfer takes each one's place. A duty that is still due is then sent afresh.
        """
        for earlier in range(self._nonce("latest"), nonce):
            with suppress(RefusedError):
                self._broadcast(Call(self.address), earlier, _TRANSFER_GAS, fees)

    def _mined(self, nonce: int) -> bool:
        """Wait until some transaction with this nonce is in a block, through a short outage too."""
        for _ in _polls(self._patience):
            with suppress(UnreachableError):
                if self._nonce("latest") > nonce:
                    return True
        return False

    def _receipt_among(self, hashes: list[HexBytes]) -> TxReceipt | None:
        # A provider can count a transaction a while before it serves the receipt.
        for _ in _polls(self._patience / 3):
            for one in reversed(hashes):
                with self.chain.eth() as eth, suppress(TransactionNotFound):
                    return eth.get_transaction_receipt(one)
        return None

    @property
    def _patience(self) -> float:
        return self._stuck_seconds or (_DEV_STUCK_SECONDS if self.chain.is_dev else _STUCK_SECONDS)

    def _nonce(self, block: str) -> int:
        return int(self.chain.request("eth_getTransactionCount", self.address, block), 16)


def fees_now(chain: Chain) -> dict[str, int]:
    """A transaction's fee fields. The largest is the most that a unit of gas can cost."""
    base = chain.block("latest").get("baseFeePerGas")
    if base is None:
        return {"gasPrice": chain.gas_price()}
    try:
        tip = int(chain.request("eth_maxPriorityFeePerGas"), 16)
    except RefusedError:  # not every endpoint has that method
        tip = max(chain.gas_price() - int(base, 16), 0)
    return {"maxFeePerGas": 2 * int(base, 16) + tip, "maxPriorityFeePerGas": tip}


def require_wei(chain: Chain, owner: ChecksumAddress, needed: int) -> None:
    if (balance := chain.gas_balance(owner)) < needed:
        raise NoGasError(
            f"{owner} cannot pay for gas: it has {balance / WEI_PER_COIN:.6g} of the chain's coin "
            f"and needs about {needed / WEI_PER_COIN:.3g}. Send it some; on a devnet, run "
            f"`fedmerit fund {owner}`."
        )


def _polls(seconds: float) -> Iterator[None]:
    """Moments to look at, further apart the longer it takes."""
    started = time.monotonic()
    while (waited := time.monotonic() - started) < seconds:
        yield
        time.sleep(min(0.005 + waited / 4, 2.0))


def _fields(call: Call) -> dict[str, Any]:
    fields = {"data": "0x" + call.data.hex(), "value": call.value}
    return fields | {"to": call.to} if call.to else fields
