"""The allow-list as a Merkle tree, so that a join costs the same however long the list is."""

from collections.abc import Iterable

from eth_utils.crypto import keccak

from fedmerit.chain.types import ZERO


def root_of(addresses: Iterable[str]) -> bytes:
    top = _levels(addresses)[-1]
    return top[0] if top else ZERO


def proof_for(address: str, addresses: Iterable[str]) -> list[bytes]:
    """Empty for an address that is not listed."""
    levels = _levels(addresses)
    if (leaf := keccak(hexstr=address)) not in levels[0]:
        return []
    index = levels[0].index(leaf)
    siblings = ((level, (index >> depth) ^ 1) for depth, level in enumerate(levels))
    return [level[sibling] for level, sibling in siblings if sibling < len(level)]


def _levels(addresses: Iterable[str]) -> list[list[bytes]]:
    """Pairs are hashed in sorted order, as OpenZeppelin's MerkleProof expects."""
    levels = [sorted({keccak(hexstr=address) for address in addresses})]
    while len(level := levels[-1]) > 1:
        pairs = (level[at : at + 2] for at in range(0, len(level), 2))
        levels.append([keccak(min(pair) + max(pair)) if pair[1:] else pair[0] for pair in pairs])
    return levels
