"""Refusing a URL that no option takes, before any message can quote it: it may hold a password."""

from collections.abc import Sequence
from itertools import pairwise, takewhile

import click


def refuse_stray_urls(command: click.Command, context: click.Context, words: Sequence[str]) -> None:
    """No argument is a URL. One whose text only looks like it, such as a point's id, can follow `--`."""
    for number, (before, word) in enumerate(pairwise(["", *takewhile(lambda word: word != "--", words)]), 1):
        if isinstance(command, click.Group):
            command = command.get_command(context, word) or command
        if "://" in word and not word.startswith("-") and not _awaits_value(command, before):
            raise click.UsageError(
                f"word {number} of the command is a URL that belongs to no option. Put an option before each URL, "
                "as in --webhook URL --webhook URL"
            )


def _awaits_value(command: click.Command, word: str) -> bool:
    """An option that does not exist counts too, so that click can name it."""
    flags = (option for option in command.params if isinstance(option, click.Option) and option.is_flag)
    is_flag = any(word in (*flag.opts, *flag.secondary_opts) for flag in flags)
    return word.startswith("-") and "=" not in word and not is_flag
