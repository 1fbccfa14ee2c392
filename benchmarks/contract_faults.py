"""Plant faults in a copy of the contracts, one at a time, and count those the tests catch."""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import arguments, report
from benchmarks.invariants import ROOT, forge, forge_test

COPIED = ("contracts", "tests/contracts", "node_modules/@openzeppelin/contracts")


class Fault(NamedTuple):
    source: str
    right: str
    wrong: str


FAULTS = {
    "a withdrawal is not booked": Fault("Task", "_state.withdrawn[owner] += amount;", ""),
    "a sweep forgets what was paid out": Fault("Task", "_state.paidOut += amount;", ""),
    "a ticket for other inputs is accepted": Fault("Task", "|| ticket.inputs != round.inputs", ""),
    "a phase times out a second early": Fault(
        "Task", "block.timestamp < round.deadline", "block.timestamp + 1 < round.deadline"
    ),
    "a short deposit is accepted": Fault("Deposits", "received < amount", "received == 0"),
    "rewards round up": Fault(
        "Payouts",
        "pot * score / ledger.positiveScores",
        "Math.ceilDiv(pot * score, ledger.positiveScores)",
    ),
    "the pot is not prorated": Fault(
        "Payouts", " * (s.ledger.finishedRounds + spared) / terms.rounds", ""
    ),
    "one judge's fee is not booked": Fault("Payouts", "fees += 2 * fee", "fees += fee"),
    "a leaver's stake is freed at once": Fault(
        "Payouts", "member.leftIn < s.round.number", "member.leftIn <= s.round.number"
    ),
    "forfeits go to nobody": Fault("Roster", "s.ledger.forfeits += amount;", ""),
    "a benched member is not counted when it resumes": Fault("Roster", "++s.round.due;", "{}"),
    "an aggregator is slashed for what it never signed": Fault(
        "Disputes", "if (dispute.raisedIn == Phase.Review) _slash", "_slash"
    ),
    "half of the voters are a majority": Fault(
        "Disputes", "dispute.voters / 2 + 1", "(dispute.voters + 1) / 2"
    ),
    "a verifier votes twice": Fault("Disputes", "s.members[id].votedIn = dispute.number;", ""),
    "a confirmation ends the review at once": Fault("Duties", " + s.terms.minReview", ""),
    "the seed depends on the order of reveals": Fault(
        "Duties", "round.seed ^= salt", "round.seed = keccak256(abi.encode(round.seed, salt))"
    ),
    "a drawn member stays in the lap": Fault("Shuffle", "index, cursor++", "index, cursor"),
    "one member is both judges": Fault(
        "Elections", "s.aggregators, round.evaluator,", "s.aggregators, 0,"
    ),
    "the wrong judge is fined": Fault(
        "Rounds", "recordMiss(s, round.aggregator)", "recordMiss(s, round.evaluator)"
    ),
    "a void round stops training": Fault(
        "Rounds", "outcome == Outcome.Finished && s.round.last", "s.round.last"
    ),
    "nothing is set aside for post-processing": Fault(
        "Payouts", " + (terms.postProcessing ? 1 : 0)", ""
    ),
    "one judge drops its rivals": Fault(
        "Rounds", "(s, round.evaluator) && !_wasJudge", "(s, round.evaluator) || !_wasJudge"
    ),
}


def failing_tests(fault):
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder)
        for part in COPIED:
            shutil.copytree(ROOT / part, copy / part)
        shutil.copy(ROOT / "foundry.toml", copy)
        if fault:
            plant(fault, copy)
        results = forge_test(
            f"--use={ROOT / 'scripts' / 'solc'}",
            cwd=copy,
            FOUNDRY_OPTIMIZER="false",  # most of the time is the compiler's
            FOUNDRY_INVARIANT_SHRINK_RUN_LIMIT=0,
        )
    return [name for name, result in results.items() if result["status"] != "Success"]


def plant(fault, copy):
    [source] = copy.glob(f"contracts/**/{fault.source}.sol")
    text = source.read_text()
    if text.count(fault.right) != 1:
        sys.exit(f"`{fault.right}` is no longer in {source.name} exactly once; update FAULTS")
    source.write_text(text.replace(fault.right, fault.wrong))


def main():
    arguments(__doc__)
    forge("--version")  # installs the tools, of which a part is copied
    if failing := failing_tests(None):
        sys.exit(f"these tests fail with no fault planted: {', '.join(failing)}")
    caught = {}
    for name, fault in FAULTS.items():
        caught[name] = failing_tests(fault)
        print(f"{name}: {len(caught[name])} tests fail", file=sys.stderr)
    report(
        {
            "planted": len(caught),
            "caught": sum(bool(tests) for tests in caught.values()),
            "caught_by_invariants": sum(
                any(test.startswith("invariant_") for test in tests) for tests in caught.values()
            ),
            "failing_tests": {name: len(tests) for name, tests in caught.items()},
        }
    )


if __name__ == "__main__":
    main()
