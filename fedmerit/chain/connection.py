"""A chain as one endpoint shows it.

A provider answers from several backends, of which some may lag. So a read names its block, never
one below the highest that was seen, and waits for a backend that has it.
"""

import hashlib
import os
import re
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import psutil
from eth_typing import ChecksumAddress, HexStr
from eth_utils.address import is_checksum_address, is_hex_address, to_checksum_address
from eth_utils.crypto import keccak
from web3 import Web3
from web3.exceptions import TransactionNotFound
from web3.types import BlockIdentifier, LogReceipt, TxReceipt

from fedmerit.chain.endpoint import RETRY_SECONDS, Endpoint, RefusedError, back_off
from fedmerit.chain.subscription import Subscription, subscribed
from fedmerit.errors import InputError, UnreachableError
from fedmerit.formats.network import is_bare, is_loopback, public_name

MARK = "STARTED_BY_FEDMERIT"
"""A variable in the environment of a dev chain's process."""

_WIDEST_LOG_QUERY = 100_000
_QUERIES_BEFORE_A_WIDER = 16
_RECENT_BLOCKS = 8
_FIRST_LOOKS = 3
_TRIES_OF_A_REFUSAL = 3
_NO_SUCH_BLOCK = re.compile(
    r"(header|block)\b.*\b(not (be )?found|not exist)|unknown block|out ?of ?range|beyond", re.I
)


Row = tuple[int, str, list[str], str]
"""A log as it is stored: its block, and in hex its transaction, topics and data."""


class Log(NamedTuple):
    """An undecoded event."""

    block: int
    transaction: bytes
    topics: tuple[bytes, ...]
    data: bytes

    @classmethod
    def of_receipt(cls, log: LogReceipt) -> "Log":
        topics = tuple(map(bytes, log["topics"]))
        return cls(log["blockNumber"], bytes(log["transactionHash"]), topics, bytes(log["data"]))

    @classmethod
    def of_json(cls, log: dict[str, Any]) -> "Log":
        """Return the log in a raw reply. web3's formatting takes longer than all its decoding."""
        topics, transaction = tuple(map(_bytes, log["topics"])), _bytes(log["transactionHash"])
        return cls(int(log["blockNumber"], 16), transaction, topics, _bytes(log["data"]))

    @classmethod
    def of_row(cls, row: Row) -> "Log":
        block, transaction, topics, data = row
        found = tuple(map(bytes.fromhex, topics))
        return cls(block, bytes.fromhex(transaction), found, bytes.fromhex(data))

    def as_row(self) -> Row:
        return self.block, self.transaction.hex(), [t.hex() for t in self.topics], self.data.hex()


class Block(NamedTuple):
    """A block's number and hash."""

    number: int
    hash: str
    """A reorganisation can replace a block and keep the number."""


class Chain:
    """A connection to a chain. A request waits out errors and lag for `retry_seconds`."""

    def __init__(
        self, url: str, token: str | None = None, retry_seconds: float = RETRY_SECONDS
    ) -> None:
        self.name = public_name(url, "RPC")
        self.bare_url = self.name if is_bare(url) and not token else None
        """The URL if it is all that another program needs, and holds no secret."""
        self._url, self._token, self._retry_seconds = url, token, retry_seconds
        self._place = urlsplit(url)
        self._endpoint = Endpoint(url, token, retry_seconds)
        self._eth = Web3(self._endpoint, middleware=[]).eth
        self._highest = 0
        self.log_window = _WIDEST_LOG_QUERY
        """How many blocks the next query for logs spans at most."""

    def impatient(self) -> "Chain":
        """Return another connection, for a caller that reports an outage and does not wait."""
        return Chain(self._url, self._token, retry_seconds=1.0)

    def request(self, method: str, *parameters: object) -> Any:
        """Return any method's result, unformatted."""
        return self._endpoint.ask(method, parameters)

    def request_at(self, block: int | None, method: str, *parameters: object) -> Any:
        """Return the result of a method whose last parameter is a block, or None for the latest."""
        if block is None and not self.may_lag:
            return self.request(method, *parameters, "latest")
        number = self.height() if block is None else block
        return self._once_it_has(number, lambda: self.request(method, *parameters, hex(number)))

    def _once_it_has(self, number: int, ask: Callable[[], Any]) -> Any:
        """Return the answer of a backend that has that block.

        Others refuse, or answer with null.
        """
        give_up_at, refusals, pauses = time.monotonic() + self._retry_seconds, 0, back_off()
        while True:
            try:
                if (answer := ask()) is not None:
                    return answer
            except RefusedError as error:
                if not self.may_lag:
                    raise
                recent = number > self._highest - _RECENT_BLOCKS
                lags = recent and _NO_SUCH_BLOCK.search(error.reason)
                refusals += not (lags or self._eth.block_number < number)
                if refusals == _TRIES_OF_A_REFUSAL:
                    raise
            if not self.may_lag or time.monotonic() >= give_up_at:
                self._highest = 0  # the chain itself may have become shorter
                raise UnreachableError(
                    f"The chain's RPC endpoint at {self.name} does not serve block {number:,}. It "
                    "may have fallen behind: try again, or use another."
                )
            time.sleep(next(pauses))

    def _saw(self, number: int) -> int:
        """Note a block's number, and return the chain's height."""
        if self.may_lag and not self._highest:
            # The command before this one may have written a block that only some backends have.
            number = max(number, *(self._eth.block_number for _ in range(_FIRST_LOOKS)))
        self._highest = highest = max(number, self._highest) if self.may_lag else number
        return highest

    @cached_property
    def id(self) -> int:
        return self._eth.chain_id

    @cached_property
    def fingerprint(self) -> str:
        """A name for this chain at this endpoint, which shows no secret of the URL."""
        return hashlib.sha256(f"{self.id} {self._url}".encode()).hexdigest()[:32]

    @cached_property
    def may_lag(self) -> bool:
        """Whether backends may be behind, which only a dev chain with no proxy rules out."""
        is_here = self._place.hostname in ("127.0.0.1", "localhost")
        return not (is_here and self._place.port in dev_chain_ports())

    @cached_property
    def is_dev(self) -> bool:
        """Whether fedmerit started this chain, on this machine and for this user."""
        if not is_loopback(self._place.hostname):
            return False
        return not self.may_lag or any(
            self._leads_to(Chain(f"http://127.0.0.1:{port}", None, 0)) for port in dev_chain_ports()
        )

    @cached_property
    def dev_folder(self) -> Path | None:
        """Where a dev chain keeps its data."""
        if not self.is_dev:
            return None
        for port, folder in _dev_chains():
            if self.may_lag and self._leads_to(Chain(f"http://127.0.0.1:{port}", None, 0)):
                return folder
            if not self.may_lag and port == self._place.port:
                return folder
        return None

    def _leads_to(self, other: "Chain") -> bool:
        """Return whether this endpoint is a proxy of that one.

        Two chains can share their first block.
        """
        head, chain_id = self.head(), self.id
        with suppress(UnreachableError):  # it has stopped meanwhile
            return head.number > 0 and chain_id == other.id and other.has(head)
        return False

    @cached_property
    def is_ganache(self) -> bool:
        """Whether Ganache's own methods can tell and pass the time. It works without them too."""
        if not is_loopback(self._place.hostname):
            return False
        # Besu's and Arbitrum's blocks have extra data, and no Ganache knows Cancun's blobs.
        block = self.block("latest")
        if block.get("extraData") != "0x" or "blobGasUsed" in block:
            return False
        with suppress(RefusedError, UnreachableError):
            return str(self.request("web3_clientVersion")).startswith("Ganache/")
        return False

    def new_blocks(self) -> AbstractContextManager[Subscription]:
        """Return a subscription, which is live only on a dev chain. That serves one on its port."""
        if self.may_lag:
            return nullcontext(Subscription())
        return subscribed(f"ws://{self._place.hostname}:{self._place.port}")

    def height(self) -> int:
        return self._saw(self._eth.block_number)

    def now(self) -> int:
        """Return the latest time that the chain tells. On an idle chain it may stand still."""
        if self.is_ganache:
            # Its pending block is only the latest. Moving its clock by 0 tells how far ahead it is.
            return int(time.time()) + int(self.request("evm_increaseTime", 0))
        pending = None
        with suppress(RefusedError):  # some chains have none
            pending = self.request("eth_getBlockByNumber", "pending", False)
        return int((pending or self.block("latest"))["timestamp"], 16)

    def block(self, tag: str, transactions: bool = False) -> dict[str, Any]:
        """Return a raw block. web3 refuses the long `extraData` of proof-of-authority chains."""

        def ask() -> Any:
            return self.request("eth_getBlockByNumber", tag, transactions)

        block = self._once_it_has(int(tag, 16) if tag.startswith("0x") else self._highest, ask)
        if tag == "latest" and (height := self._saw(number := int(block["number"], 16))) > number:
            return self.block(hex(height), transactions)
        return dict(block)

    def time_of(self, number: int) -> int:
        return int(self.block(hex(number))["timestamp"], 16)

    def head(self) -> Block:
        block = self.block("latest")
        return Block(int(block["number"], 16), block["hash"])

    def header(self, number: int) -> Block:
        return Block(number, self.block(hex(number))["hash"])

    def has(self, block: Block) -> bool:
        found = self.request("eth_getBlockByNumber", hex(block.number), False)
        if not found and self.may_lag and block.number <= self._highest:
            found = self.block(hex(block.number))
        return bool(found) and found["hash"] == block.hash

    def gas_balance(self, address: ChecksumAddress) -> int:
        return int(self.request_at(None, "eth_getBalance", address), 16)

    def gas_price(self) -> int:
        return self._eth.gas_price

    def call(self, to: ChecksumAddress, data: bytes, block: BlockIdentifier = "latest") -> bytes:
        fields = {"to": to, "data": "0x" + data.hex()}
        if block == "latest" or isinstance(block, int):
            number = block if isinstance(block, int) else None
            return _bytes(self.request_at(number, "eth_call", fields))
        return _bytes(self.request("eth_call", fields, block))

    def peek(self, to: ChecksumAddress, data: bytes) -> bytes:
        """Call a view in one request, at the head of whichever backend answers."""
        return _bytes(self.request("eth_call", {"to": to, "data": "0x" + data.hex()}, "latest"))

    def code(self, address: ChecksumAddress) -> bytes:
        return _bytes(self.request_at(None, "eth_getCode", address))

    def receipt(self, transaction: bytes) -> TxReceipt | None:
        """Return the receipt, or None while it is in no block. Later reads see its effects."""
        with suppress(TransactionNotFound):
            receipt = self._eth.get_transaction_receipt(HexStr("0x" + transaction.hex()))
            if receipt.get("blockNumber") is not None:
                self._saw(receipt["blockNumber"])
                return receipt
        return None

    def mined(self, transaction: str, block: int) -> dict[str, Any]:
        """Return the raw receipt of a transaction that is known to be in that block."""

        def ask() -> Any:
            if receipt := self.request("eth_getTransactionReceipt", transaction):
                return receipt
            # Geth forgets in which block an old transaction is, but keeps its receipt.
            with suppress(RefusedError):
                for receipt in self.request("eth_getBlockReceipts", hex(block)) or ():
                    if receipt["transactionHash"] == transaction:
                        return receipt
            return None

        return dict(self._once_it_has(block, ask))

    def gas_used(self, transaction: bytes, block: int) -> int:
        return int(self.mined("0x" + transaction.hex(), block)["gasUsed"], 16)

    def first_block(self, address: ChecksumAddress, hint: int, moment: int) -> int:
        """Return the block of a contract's first event, from its own `block.number` and time then.

        That number is only a hint, since on Arbitrum it counts the parent chain's blocks.
        """
        height = self.height()
        fits = hint <= height and self.time_of(hint) == moment
        last = hint if fits else height
        first = self._first_at(moment, last)
        if first == last:
            return first
        likeliest = hint if fits else first  # of several blocks with one time
        with suppress(RefusedError):
            return next((log.block for log in self.logs(address, [], first, last)), likeliest)
        return likeliest

    def _first_at(self, moment: int, last: int) -> int:
        """Return the first block of that time or later.

        It looks back, as old blocks may be pruned.
        """
        back = 1
        while back < last and self.time_of(last - back) >= moment:
            back *= 2
        blocks = range(max(last - back, 0), last)
        return blocks.start + bisect_left(blocks, moment, key=self.time_of)

    def logs(
        self, address: ChecksumAddress, topics: Sequence[Any], first: int, last: int
    ) -> Iterator[Log]:
        """Yield each log once. Providers cap queries in many ways, so any refusal narrows them."""
        if self.may_lag and not self._highest:
            self.height()
        served, wanted = 0, {"address": address, "topics": topics}
        while first <= last:
            end = min(first + self.log_window - 1, last)
            query = wanted | {"fromBlock": hex(first), "toBlock": hex(end)}
            if end == first:
                found = self._logs_of_block(end, query)
            else:
                try:
                    reply = self._endpoint.ask("eth_getLogs", [query], retry_failures=False)
                except (RefusedError, UnreachableError):
                    reply = None
                if reply is None:
                    self.height()  # tells a refusal by HTTP status from an outage
                    served, self.log_window = 0, (end - first + 1) // 2
                    continue
                found = list(map(Log.of_json, reply))
            served += 1
            if served % _QUERIES_BEFORE_A_WIDER == 0:  # the refusal may have been a passing one
                self.log_window = min(2 * self.log_window, _WIDEST_LOG_QUERY)
            yield from found
            # A backend that lacks the last blocks may leave out their logs, with no error.
            unproven = max(found[-1].block + 1 if found else first, self._highest - _RECENT_BLOCKS)
            for number in range(unproven, end + 1) if self.may_lag else ():
                if may_hold(header := self.block(hex(number)), address, topics):
                    yield from self._logs_of_block(number, wanted | {"blockHash": header["hash"]})
            first = end + 1

    def _logs_of_block(self, number: int, query: dict[str, Any]) -> list[Log]:
        reply = self._once_it_has(number, lambda: self.request("eth_getLogs", query))
        return list(map(Log.of_json, reply))


def dev_chain_ports() -> list[int]:
    """Return the loopback ports on which this user's dev chains listen."""
    return [port for port, _ in _dev_chains()]


def _dev_chains() -> list[tuple[int, Path]]:
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, LookupError):
            if process.uids().real == os.getuid() and MARK in process.environ():
                found += [(port, Path(process.cwd())) for port in _ports_of(process)]
    return found


@lru_cache(64)
def _ports_of(chain: psutil.Process) -> list[int]:
    """Return where it listens, or raise `LookupError` until it does. Asking reads every socket."""
    sockets = chain.net_connections("tcp4")
    if ports := [one.laddr.port for one in sockets if one.status == psutil.CONN_LISTEN]:
        return ports
    raise LookupError(chain.pid)


def may_hold(header: dict[str, Any], address: str, topics: Sequence[Any]) -> bool:
    """Return whether a log may match.

    As in `eth_getLogs`, a topic is a value, a list of them or None.
    """
    bloom = int(header.get("logsBloom") or "0x0", 16)
    choices = [[wanted] if isinstance(wanted, str) else wanted for wanted in (address, *topics)]
    masks = (map(_bloom_bits, values) for values in choices if values)
    return all(any(bloom & mask == mask for mask in options) for options in masks)


@lru_cache(256)
def _bloom_bits(value: str) -> int:
    digest = keccak(hexstr=value)
    return sum({1 << int.from_bytes(digest[at : at + 2], "big") % 2048 for at in (0, 2, 4)})


def parse_address(text: str, what: str) -> ChecksumAddress:
    text = text.strip()
    if not text.startswith("0x") or not is_hex_address(text):
        raise InputError(f"{text!r} is not {what}'s address, which is 0x and 40 hex digits.")
    if text[2:] not in (text[2:].lower(), text[2:].upper()) and not is_checksum_address(text):
        raise InputError(f"{text} has a typo: its capital letters do not match its checksum.")
    return to_checksum_address(text)


def _bytes(text: str) -> bytes:
    return bytes.fromhex(text[2:])
