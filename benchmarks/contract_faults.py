"""Plant faults in a copy of the contracts, one at a time, and count those the tests catch.

Each fault faces the test file of its topic. With --full it faces every test and the invariants.
"""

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


# By the test file that is to catch them.
FAULTS = {
    "Payouts": {
        "a withdrawal is not booked": Fault("Task", "_state.withdrawn[owner] += amount;", ""),
        "a sweep forgets what was paid out": Fault("Task", "_state.paidOut += amount;", ""),
        "rewards round up": Fault(
            "Payouts",
            "pot * score / ledger.positiveScores",
            "Math.ceilDiv(pot * score, ledger.positiveScores)",
        ),
        "the pot is not prorated": Fault(
            "Payouts", " * (s.ledger.finishedRounds + spared) / terms.rounds", ""
        ),
        "one judge's fee is not booked": Fault("Payouts", "fees += 2 * fee", "fees += fee"),
    },
    "Rounds": {
        "a ticket for other inputs is accepted": Fault(
            "Task", "|| ticket.inputs != round.inputs", ""
        ),
        "a phase times out a second early": Fault(
            "Task", "block.timestamp < round.deadline", "block.timestamp + 1 < round.deadline"
        ),
        "a confirmation ends the review at once": Fault("Duties", " + s.terms.minReview", ""),
        "the wrong judge is fined": Fault(
            "Rounds", "recordMiss(s, round.aggregator)", "recordMiss(s, round.evaluator)"
        ),
        "one judge drops its rivals": Fault(
            "Rounds", "(s, round.evaluator) && !_wasJudge", "(s, round.evaluator) || !_wasJudge"
        ),
    },
    "Tokens": {
        "a short deposit is accepted": Fault("Deposits", "received < amount", "received == 0"),
    },
    "Membership": {
        "a leaver's stake is freed at once": Fault(
            "Payouts", "member.leftIn < s.round.number", "member.leftIn <= s.round.number"
        ),
    },
    "Disputes": {
        "forfeits go to nobody": Fault("Roster", "s.ledger.forfeits += amount;", ""),
        "an aggregator is slashed for what it never signed": Fault(
            "Disputes", "if (dispute.raisedIn == Phase.Review) _slash", "_slash"
        ),
        "half of the voters are a majority": Fault(
            "Disputes", "dispute.voters / 2 + 1", "(dispute.voters + 1) / 2"
        ),
        "a verifier votes twice": Fault("Disputes", "s.members[id].votedIn = dispute.number;", ""),
    },
    "Closing": {
        "a benched member is not counted when it resumes": Fault("Roster", "++s.round.due;", "{}"),
    },
    "Elections": {
        "the seed depends on the order of reveals": Fault(
            "Duties", "round.seed ^= salt", "round.seed = keccak256(abi.encode(round.seed, salt))"
        ),
        "one member is both judges": Fault(
            "Elections", "AGGREGATORS, round.evaluator,", "AGGREGATORS, 0,"
        ),
    },
    "Shuffle": {
        "a drawn member stays in the lap": Fault("Shuffle", "place, cursor++", "place, cursor"),
        "a swapped member is lost": Fault("Shuffle", "_catchUp(s, pool, lastServed);", ""),
    },
    "Scores": {
        "an earlier attempt's score stands": Fault(
            "Scores", "if (training) delete rows[seat];", ""
        ),
        "a void round keeps its scores": Fault("Scores", "delete s.smallScores[number][seat];", ""),
    },
    "Tickets": {
        "a ticket does not name the updates": Fault(
            "Rounds", "abi.encode(inputs, id, cid)", "abi.encode(inputs, id)"
        ),
    },
    "EarlyStop": {
        "a void round stops training": Fault(
            "Rounds", "outcome == Outcome.Finished && s.round.last", "s.round.last"
        ),
    },
    "PostProcessing": {
        "nothing is set aside for post-processing": Fault(
            "Payouts", " + (terms.postProcessing ? 1 : 0)", ""
        ),
    },
}


def failing_tests(fault, files):
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder)
        for part in COPIED:
            shutil.copytree(ROOT / part, copy / part)
        shutil.copy(ROOT / "foundry.toml", copy)
        if fault:
            plant(fault, copy)
        results = forge_test(
            f"--use={ROOT / 'scripts' / 'solc'}",
            f"--match-path=tests/contracts/{files}.t.sol",
            cwd=copy,
            FOUNDRY_OPTIMIZER="false",  # most of the time is the compiler's
            FOUNDRY_INVARIANT_SHRINK_RUN_LIMIT=0,
        )
    if not results:
        sys.exit(f"there is no test in {files}.t.sol; update FAULTS")
    return [name for name, result in results.items() if result["status"] != "Success"]


def plant(fault, copy):
    [source] = copy.glob(f"contracts/**/{fault.source}.sol")
    text = source.read_text()
    if text.count(fault.right) != 1:
        sys.exit(f"`{fault.right}` is no longer in {source.name} exactly once; update FAULTS")
    source.write_text(text.replace(fault.right, fault.wrong))


def main():
    full = arguments(__doc__).full
    forge("--version")  # installs the tools, of which a part is copied
    if failing := failing_tests(None, "*" if full else "{" + ",".join(FAULTS) + "}"):
        sys.exit(f"these tests fail with no fault planted: {', '.join(failing)}")
    caught = {}
    for topic, faults in FAULTS.items():
        for name, fault in faults.items():
            caught[name] = failing_tests(fault, "*" if full else topic)
            print(f"{name}: {len(caught[name])} tests fail", file=sys.stderr)
    figures = {
        "planted": len(caught),
        "caught": sum(bool(tests) for tests in caught.values()),
        "failing_tests": {name: len(tests) for name, tests in caught.items()},
    }
    if full:
        figures["caught_by_invariants"] = sum(
            any(test.startswith("invariant_") for test in tests) for tests in caught.values()
        )
    report(figures)


if __name__ == "__main__":
    main()
