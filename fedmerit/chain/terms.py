"""The terms that a spec asks the contract to enforce."""

from fractions import Fraction
from math import ceil

from eth_utils.address import to_checksum_address
from eth_utils.crypto import keccak

from fedmerit.chain.allow_list import root_of
from fedmerit.chain.token import Token
from fedmerit.chain.types import ZERO, Terms
from fedmerit.documents.spec import Spec
from fedmerit.documents.terms import JUDGES, MAX_TRAINERS

_AUTO_MIN_REVIEW = 120
_BASIS_POINTS = 10_000


def terms_of(spec: Spec, spec_cid: str, token: Token) -> Terms:
    """The initiator creates a task with these, and a member checks them before it joins."""
    budget, stake = token.units(spec.money.budget), token.units(spec.money.stake)
    deadlines = spec.deadlines
    min_review = deadlines.min_review
    if min_review == "auto":
        min_review = 0 if token.chain.is_dev else min(_AUTO_MIN_REVIEW, deadlines.judge)
    batches = ceil(spec.members.count / MAX_TRAINERS) if spec.ctfl else 0
    post_processing = spec.post_processing is not None
    judged = spec.rounds.count + post_processing + batches
    return Terms(
        rounds=spec.rounds.count,
        trainers=0 if spec.rounds.trainers == "all" else spec.rounds.trainers,
        quorum=spec.rounds.quorum,
        stop_without_quorum=spec.rounds.without_quorum == "stop",
        early_stop=spec.stop.enabled,
        pay_rest=spec.stop.enabled and spec.stop.rest == "pay",
        post_processing=post_processing,
        closing_round=spec.ctfl is not None,
        closing_share=int(spec.money.ctfl_share * _BASIS_POINTS) if spec.ctfl else 0,
        train_time=deadlines.train,
        reveal_time=deadlines.reveal,
        judge_time=deadlines.judge,
        min_review=min_review,
        min_members=spec.members.minimum,
        max_members=spec.members.count,
        token=token.address,
        join_time=deadlines.join,
        lifetime=deadlines.expiry,
        sink=to_checksum_address(spec.money.sink),
        budget=budget,
        fee=budget * Fraction(spec.money.judges_share) // (JUDGES * judged),
        stake=stake,
        bond=int(stake * Fraction(spec.money.bond_share)),
        seal_bond=int(budget * Fraction(spec.money.seal_share)) if spec.test_seal else 0,
        spec=spec_cid,
        first_model=spec.first_model,
        seed=keccak(spec.seed.to_bytes(32)),
        allow_list=root_of(spec.members.allow),
        test_seal=bytes.fromhex(spec.test_seal) if spec.test_seal else ZERO,
    )
