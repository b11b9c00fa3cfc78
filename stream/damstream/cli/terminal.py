"""What commands tell the person at the terminal, beside their results."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from rich.progress import Progress

    from damstream.types.records import Rejection

LISTED_REJECTIONS = 10


def printable(text: str) -> str:
    """Other people's text must not steer the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def list_rejections(heading: str, rejections: Sequence["Rejection"], count: int) -> None:
    """The first few of `count`, on standard error."""
    if count:
        lines = [printable(f"  {each.source}: {each.message}") for each in rejections[:LISTED_REJECTIONS]]
        more = [f"  and {count - len(lines):,} more"] if count > len(lines) else []
        click.echo("\n".join([f"{heading}: {count:,}", *lines, *more]), err=True)


def progress_bars() -> "Progress":
    """On standard error if that is a terminal, and gone when the work is done."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    return Progress(console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False)
