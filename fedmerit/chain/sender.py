"""Signs transactions with one key, and sees each of them into a block."""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from eth_account.signers.local import LocalAccount
from eth_typing import ChecksumAddress
from hexbytes import HexBytes
from web3.exceptions import TransactionNotFound
from web3.types import TxReceipt

from fedmerit.chain.connection import Chain, RawRevertError, RefusedError
from fedmerit.chain.reverts import RevertedError, explain
from fedmerit.errors import FedmeritError

log = logging.getLogger(__name__)

STUCK_SECONDS = 45.0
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
    def __init__(self, chain: Chain, key: LocalAccount, stuck_seconds: float = STUCK_SECONDS):
        self.chain = chain
        self.key = key
        self.address = key.address
        self._stuck_seconds = stuck_seconds

    def send(self, call: Call) -> TxReceipt:
        """Raises `RevertedError` if the contract refuses, which mostly costs no gas."""
        for _ in range(_NONCE_TRIES):
            # Estimating again also shows whether the call is still wanted.
            receipt = self._land(call, self.estimate(call) * 5 // 4 + call.spare_gas)
            if receipt is None:
                continue
            if receipt["status"] == 1:
                return receipt
            self.estimate(call)  # raises the reason
            raise RevertedError(f"Transaction {receipt['transactionHash'].to_0x_hex()} failed.")
        raise FedmeritError(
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
        self._require_wei(gas * max(self._fees().values()) + value)

    def _land(self, call: Call, gas: int) -> TxReceipt | None:
        """None if another transaction of this key took the nonce."""
        nonce = self._nonce("pending")
        fees = self._fees()
        hashes: list[HexBytes] = []
        for _ in range(_FEE_RAISES):
            fields: Any = {"chainId": self.chain.id, "nonce": nonce, "gas": gas, **fees}
            signed = self.key.sign_transaction(fields | _fields(call))
            try:
                with self.chain.eth() as eth:
                    hashes.append(eth.send_raw_transaction(signed.raw_transaction))
            except RefusedError:
                if not hashes:
                    if self._nonce("pending") > nonce:
                        return None
                    self._require_wei(gas * max(fees.values()) + call.value)
                    raise
            if self._mined(nonce):
                return self._receipt_among(hashes)
            log.warning("A transaction is stuck; sending it again with a higher fee.")
            fees = {name: max(fees[name] * 5 // 4 + 1, now) for name, now in self._fees().items()}
        raise RefusedError(f"The chain at {self.chain.name} does not include our transactions.")

    def _mined(self, nonce: int) -> bool:
        """Wait until some transaction with this nonce is in a block."""
        started = time.monotonic()
        while (waited := time.monotonic() - started) < self._stuck_seconds:
            if self._nonce("latest") > nonce:
                return True
            time.sleep(min(0.005 + waited / 4, 2.0))
        return False

    def _receipt_among(self, hashes: list[HexBytes]) -> TxReceipt | None:
        # A node can count a transaction a moment before it serves the receipt.
        for pause in (0.01, 0.05, 0.25, 1.0, 0.0):
            for one in reversed(hashes):
                with self.chain.eth() as eth, suppress(TransactionNotFound):
                    return eth.get_transaction_receipt(one)
            time.sleep(pause)
        return None

    def _nonce(self, block: Any) -> int:
        with self.chain.eth() as eth:
            return eth.get_transaction_count(self.address, block)

    def _fees(self) -> dict[str, int]:
        base = self.chain.block("latest").get("baseFeePerGas")
        with self.chain.eth() as eth:
            if base is None:
                return {"gasPrice": eth.gas_price}
            tip = int(self.chain.request("eth_maxPriorityFeePerGas"), 16)
        return {"maxFeePerGas": 2 * int(base, 16) + tip, "maxPriorityFeePerGas": tip}

    def _require_wei(self, needed: int) -> None:
        if (balance := self.chain.gas_balance(self.address)) < needed:
            raise NoGasError(
                f"{self.address} cannot pay for gas: it has {balance / 1e18:.6g} of the chain's "
                f"coin and needs about {needed / 1e18:.3g}. Send it some; on a devnet, run "
                f"`fedmerit fund {self.address}`."
            )


def _fields(call: Call) -> dict[str, Any]:
    fields = {"data": "0x" + call.data.hex(), "value": call.value}
    return fields | {"to": call.to} if call.to else fields
