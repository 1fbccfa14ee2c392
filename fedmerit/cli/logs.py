"""`--log-format`, which every command takes, before its name or after."""

import os

import click

from fedmerit.terminal import LOG_FORMAT


def add_log_format(command: click.Command, hidden: bool = False) -> None:
    """Only the first level's help shows it."""
    option = click.Option(
        ["--log-format"],
        type=click.Choice(["text", "json"], case_sensitive=False),
        envvar=None if hidden else LOG_FORMAT,
        callback=_choose,
        is_eager=True,
        expose_value=False,
        hidden=hidden,
        help="How stderr is written: json gives one object a line.  [default: text]",
    )
    command.params.append(option)
    if isinstance(command, click.Group):
        for inner in command.commands.values():
            add_log_format(inner, hidden=True)


def _choose(_context: click.Context, _option: click.Parameter, name: str | None) -> None:
    if name:
        os.environ[LOG_FORMAT] = name
