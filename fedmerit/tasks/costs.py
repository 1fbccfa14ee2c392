"""The gas that a task's rounds used, from its transactions' receipts."""

from collections import Counter

from fedmerit.chain.task import Task

# By a transaction's first event. Any other comes from advancing after a deadline.
_DUTIES = {
    "Committed": "commit",
    "Revealed": "reveal",
    "Evaluated": "evaluate",
    "Aggregated": "aggregate",
    "Confirmed": "review",
    "SentBack": "dispute",
    "Challenged": "dispute",
    "Voted": "dispute",
}


def gas_by_phase(task: Task) -> Counter[str]:
    """From the first commit to the end. The review pays for the next round's election."""
    gas: Counter[str] = Counter()
    previous, started = b"", False
    for event in task.events():
        if started and event.transaction != previous:
            gas[_DUTIES.get(event.name, "advance")] += task.chain.gas_used(event.transaction)
        previous = event.transaction
        started = started or event.name == "RoundStarted"
        if event.name == "Ended":
            break
    return gas
