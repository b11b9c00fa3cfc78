"""What commands tell the person at the terminal, beside their results."""

import sys
import threading
import time
from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Self

import click

if TYPE_CHECKING:
    from damstream.types.records import Rejection

LISTED_REJECTIONS = 10
BAR_AFTER = 1.0  # seconds: shorter work shows nothing
LOG_EVERY = 30.0  # seconds


def printable(text: str) -> str:
    """Other people's text must not steer the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def list_rejections(heading: str, rejections: Sequence["Rejection"], count: int) -> None:
    """The first few of `count`, on standard error."""
    if count:
        lines = [printable(f"  {each.source}: {each.message}") for each in rejections[:LISTED_REJECTIONS]]
        more = [f"  and {count - len(lines):,} more"] if count > len(lines) else []
        click.echo("\n".join([f"{heading}: {count:,}", *lines, *more]), err=True)


class ProgressBar:
    """Shows how far the work inside `with` has come, and the time left at the pace so far, on standard error.

    A terminal gets a bar that is gone at the end; a log gets a line every `LOG_EVERY` seconds. The work sets or adds
    to `done`, from any thread, and may set `label` and `total` as it goes. With no total, the time taken is shown.
    """

    def __init__(self, label: str, total: float | None = None) -> None:
        self.label, self.total, self.done = label, total, 0.0
        self._stream, self._ended = sys.stderr, threading.Event()
        self._thread = threading.Thread(target=self._draw if self._stream.isatty() else self._log, daemon=True)

    def __enter__(self) -> Self:
        self._began = time.monotonic()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join()

    def advance(self) -> None:
        self.done += 1

    def _state(self) -> str:
        taken, done, total = time.monotonic() - self._began, self.done, self.total
        if not total or not 0 < done < total:
            return f"{timedelta(seconds=round(taken))} so far"
        return f"{int(100 * done / total)}%, about {timedelta(seconds=round(taken * (total / done - 1)))} left"

    def _log(self) -> None:
        while not self._ended.wait(LOG_EVERY):
            click.echo(f"{self.label}: {self._state()}", self._stream)

    def _draw(self) -> None:
        if self._ended.wait(BAR_AFTER):
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        columns = TextColumn("{task.description}", markup=False), BarColumn(), TextColumn("{task.fields[state]}")
        console = Console(file=self._stream)
        with Progress(*columns, console=console, auto_refresh=False, transient=True, redirect_stdout=False) as bars:
            bar = bars.add_task(self.label, total=self.total, completed=int(self.done), state=self._state())
            while not self._ended.wait(0.25):
                bars.update(bar, description=self.label, total=self.total, completed=self.done, state=self._state())
                bars.refresh()
