"""What a task's size and stakes protect against, in sentences for its initiator."""

from fedmerit.documents.spec import Plan


def protection(plan: Plan) -> str:
    members = plan.members.count
    liars = (members - 1) // 2
    if liars == 0:
        return (
            "With 2 verifiers, a lying judge can be refused but not outvoted: a dispute can only "
            "void the round. It takes 3 to outvote one, and 5 to outvote two."
        )
    both = "" if liars > 1 else " It takes 5 to outvote both judges in collusion."
    return f"If all {members} members verify, the honest ones outvote {liars} liar(s).{both}"


def warnings(plan: Plan) -> list[str]:
    money, found = plan.money, []
    if not plan.members.allow:
        found.append(
            "The task has no allow-list, so anyone may join, under any number of identities. "
            "List the members' addresses in members.allow."
        )
    # One false report can hand its author nearly the whole budget.
    if money.stake < money.budget / 2:
        found.append(
            f"A stake of {money.stake:f} is small beside a budget of {money.budget:f}: a judge can "
            "gain far more from one lie than it loses if caught. Raise money.stake to at least "
            f"{money.budget / 2:f}."
        )
    bond, round_budget = money.stake * money.bond_share, money.budget / plan.rounds.count
    if bond < round_budget / 10:
        found.append(
            f"A bond of {bond:f} makes false challenges nearly free, and each delays a round. "
            "Raise money.bond_share or money.stake."
        )
    return found
