"""`explain`."""

from collections.abc import Mapping, Sequence
from typing import Any

import click

from fedmerit.cli import options
from fedmerit.cli.output import print_json, print_table
from fedmerit.cli.settings import Settings, with_settings
from fedmerit.terminal import printable


@click.command()
@options.task_address
@click.option("--member", metavar="NAME", help="Only this member, by name or address.")
@options.as_json
@with_settings("key", "rpc", "ipfs")
def explain(settings: Settings, address: str, member: str | None, as_json: bool) -> None:
    """Print a rule model's rules, and what each member's rows did for it."""
    task = settings.task(address)
    store = settings.store_of(task)
    from fedmerit.tasks import explanation

    result = explanation.explain(task, store, member)
    if as_json:
        print_json(result)
    elif member:
        _print_members(result)
    else:
        print_explanation(result)


def print_explanation(result: Mapping[str, Any], most: int | None = None) -> None:
    """With `most`, only that many rules in each list."""
    rules = result["rules"][:most]
    click.echo(f"The {len(rules)} strongest of the model's {len(result['rules'])} rules:\n")
    print_table(
        [
            {
                "class": rule["class"],
                "weight": f"{rule['weight']:.2f}",
                "support": "private" if result["withheld"] else f"{rule['support']:.1%}",
                "if": rule["text"],
            }
            for rule in rules
        ]
    )
    _print_members(result, most and 1)
    if result["collect"]:
        click.echo(
            "\nThe model gets rows like these wrong, and members have hardly any. Collect more:"
        )
        for gap in result["collect"][:most]:
            click.echo(
                printable(f"  {gap['class']} where {gap['text']}: {gap['rows']} of {gap['of']}")
            )


def _print_members(result: Mapping[str, Any], most: int | None = None) -> None:
    if result["withheld"]:
        click.echo("\nWhat was measured on hold-out rows is private to verifiers and auditors.")
        return
    if result["accuracy"] is None:
        click.echo("\nMembers' rows are traced in the closing round, which has not been finished.")
        return
    click.echo(
        f"\nOn the traced rows the model scores {result['total']:.1%}, of which "
        f"{result['unassigned']:.1%} is owed to no member's rows."
    )
    if not result["members"]:
        click.echo("No activations were reported under that name.")
    for member in result["members"]:
        if member["left_out"]:
            click.echo("\n" + printable(f"{member['name']}: {member['left_out']}"))
            continue
        click.echo(
            f"\n{printable(member['name'])}: micro {member['micro']:.4f}, macro "
            f"{member['macro']:.4f}, loss {member['loss']:.4f}; {member['unused']:.0%} of its "
            f"{member['rows']:,} rows went unused"
        )
        _print_rules("helped", member["helpful"][:most])
        _print_rules("harmed", member["harmful"][:most])
        for warning in member["warnings"]:
            click.echo(printable(f"  warning: {warning}"))


def _print_rules(verb: str, rules: Sequence[Mapping[str, Any]]) -> None:
    for rule in rules:
        click.echo(printable(f"  {verb} {rule['share']:4.0%}: {rule['class']} if {rule['text']}"))


COMMANDS = (explain,)
