"""All that a member's node sends from its machine, and who can read it, as the spec decides."""

from collections.abc import Iterator
from typing import NamedTuple

from fedmerit.documents.site_map import SiteMap
from fedmerit.documents.spec import Plan

_ANYONE = "anyone"


class Disclosure(NamedTuple):
    item: str
    readers: str
    what: str


def disclosures(plan: Plan, rows: int, site: SiteMap) -> Iterator[Disclosure]:
    """For a member that trains on a file with this many rows."""
    members = "the task's members, initiator and auditors" if plan.privacy else _ANYONE
    judges = "the task's verifiers, initiator and auditors" if plan.only_verifiers else members
    yield Disclosure(
        "membership",
        _ANYONE,
        "Your address, name, roles, public key and stake, and a salted hash of your file.",
    )
    trained_on = rows - plan.pool.count(rows) if plan.pool else rows
    classes = "" if plan.data.target or plan.dp_sgd else ", the classes that occur"
    yield Disclosure(
        "claims",
        members,
        f"The number of rows that you train on ({trained_on:,}){classes}, the text of "
        "--provenance, salted hashes of the file and of the encoded rows, and fedmerit's version "
        "and code hash.",
    )
    if site.steps:
        yield Disclosure("map", members, " ".join(site.steps))
    if plan.pool:
        yield Disclosure(
            "pooled rows",
            judges,
            f"{plan.pool.count(rows):,} of your rows, with their labels, for the validation set. "
            "They are encoded, which a reader can undo. `node run` asks for --share-rows first.",
        )
    yield Disclosure("updates", members, _updates(plan))
    if plan.holds_auditions:
        counted = " DP-SGD counts it among them." if plan.dp_sgd else ""
        yield Disclosure(
            "audition",
            members,
            "One more update, trained from the first model before you join. Your claims name its "
            f"CID, and it is published with the first of your updates.{counted}",
        )
    if plan.ctfl:
        yield Disclosure("activations", members, _activations(plan.ctfl.epsilon))
    if not plan.only_verifiers:
        yield Disclosure(
            "judging",
            members,
            "When elected: reports and fused models, made from published updates and the "
            "validation set, not from your file.",
        )
    yield Disclosure(
        "transactions",
        _ANYONE,
        "When you act, the CIDs that you publish, your votes and challenges, scores and pay.",
    )
    yield Disclosure(
        "network",
        "the RPC endpoint and IPFS peers",
        "Your IP address, and what you ask for and offer, with its size.",
    )


def _updates(plan: Plan) -> str:
    start = f"The model's weights after training on your rows, in up to {plan.rounds.count} rounds"
    if plan.dp_sgd:
        return (
            f"{start}. DP-SGD holds them together to an epsilon of {plan.dp_sgd.epsilon:g} at a "
            f"delta of {plan.dp_sgd.delta:g} for each row, and each states its noise and the "
            "epsilon spent. That bound covers nothing else in this list."
        )
    return f"{start}, with no noise. Weights can reveal rows that they were trained on."


def _activations(epsilon: float | None) -> str:
    noise = "with no noise" if epsilon is None else f"randomised with an epsilon of {epsilon:g}"
    return (
        f"After the last round, each row's label and the rules that it meets, {noise}. That can "
        "single out a person. --no-activations keeps them back."
    )
