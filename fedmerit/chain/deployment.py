"""Puts the contracts on a chain, each library before whatever calls it."""

import logging

from eth_typing import ChecksumAddress

from fedmerit.chain import abi
from fedmerit.chain.factory import Factory
from fedmerit.chain.sender import Call, Sender
from fedmerit.chain.token import Token

log = logging.getLogger(__name__)

# The EVM's prices: a transaction that creates a contract, and a byte of code sent and stored.
_GAS_A_CONTRACT = 53_000
_GAS_A_BYTE = 216


def gas_to_deploy(with_token: bool) -> int:
    names = _with_libraries(Factory.ARTIFACT) | ({Token.ARTIFACT} if with_token else set())
    sizes = [len(abi.artifact(name)["bytecode"]) // 2 for name in names]
    return sum(_GAS_A_CONTRACT + _GAS_A_BYTE * size for size in sizes)


def _with_libraries(name: str) -> set[str]:
    files = abi.artifact(name)["linkReferences"].values()
    return {name}.union(*(_with_libraries(library) for file in files for library in file))


def deploy_factory(sender: Sender) -> Factory:
    return Factory(sender.chain, _deploy(sender, Factory.ARTIFACT, {}))


def deploy_token(sender: Sender) -> Token:
    """The sender gets the whole supply."""
    return Token(sender.chain, _deploy(sender, Token.ARTIFACT, {}))


def _deploy(sender: Sender, name: str, deployed: dict[str, ChecksumAddress]) -> ChecksumAddress:
    if name not in deployed:
        artifact = abi.artifact(name)
        code = artifact["bytecode"].removeprefix("0x")
        for libraries in artifact["linkReferences"].values():
            for library, places in libraries.items():
                address = _deploy(sender, library, deployed)[2:]
                for place in places:
                    start = 2 * place["start"]
                    code = code[:start] + address + code[start + len(address) :]
        log.log(logging.DEBUG if sender.chain.is_dev else logging.INFO, "Deploying %s", name)
        created = sender.send(Call(None, bytes.fromhex(code)))["contractAddress"]
        assert created is not None
        deployed[name] = created
    return deployed[name]
