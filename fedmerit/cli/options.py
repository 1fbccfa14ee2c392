"""Arguments and options that several commands share."""

from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any

import click

PATH = click.Path(path_type=Path)


class _Amount(click.ParamType[Decimal]):
    name = "amount"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            if (amount := Decimal(value)).is_finite() and amount >= 0:
                return amount
        except InvalidOperation:
            pass
        raise click.BadParameter(f"{value!r} is not an amount such as 1000 or 0.5.", ctx, param)


AMOUNT = _Amount()

task_address = click.argument("address", metavar="TASK")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
rounds = click.option("--rounds", type=click.IntRange(min=1), help="Instead of rounds.count.")
model_kind = click.option(
    "--model",
    "kind",
    metavar="KIND",
    help="linear or mlp; for images also cnn or resnet20.  [default: chosen from the data]",
)
export_to = click.option("--out", type=PATH, metavar="DIR", help="Export the final model here.")
device = click.option(
    "--device",
    type=click.Choice(["cpu", "cuda"]),
    default="cpu",
    show_default=True,
    envvar="FEDMERIT_DEVICE",
    help="Where to train and evaluate.",
)
