"""Options that several commands share. Each can also be set as DAMSTREAM_<OPTION>.

A group of options reaches the command as one object.
"""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from damstream.errors import InputError

Decorator = Callable[[Callable[..., None]], Callable[..., None]]

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)


def option(flag: str, *names: str, **settings: Any) -> Decorator:
    """`click.option`, with its environment variable. `settings` are those of `click.option`."""
    variable = "DAMSTREAM_" + flag.partition("/")[0].removeprefix("--").replace("-", "_").upper()
    return click.option(flag, *names, envvar=variable, show_default=True, **settings)


def group(name: str, build: Callable[..., object], *options: Decorator) -> Decorator:
    """Add `options` to a command. Those that `build` has parameters for are replaced by its result, as `name`."""
    parameters = build.__code__.co_varnames[: build.__code__.co_argcount]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def bundled(**given: object) -> None:
            built = build(*[given.pop(parameter) for parameter in parameters])
            command(**given, **{name: built})

        decorated: Callable[..., None] = bundled
        for add in reversed(options):
            decorated = add(decorated)
        return decorated

    return decorate


def only_source(question: str, **sources: object) -> str:
    """The name of the one parameter that was given. One on the command line outranks those in the environment."""
    origin = click.get_current_context().get_parameter_source
    given = [name for name, source in sources.items() if source]
    given = [name for name in given if origin(name) == click.core.ParameterSource.COMMANDLINE] or given
    if len(given) != 1:
        choices = ", ".join("FILE..." if name == "files" else f"--{name}" for name in sources)
        raise InputError(f"{question}, with one of: {choices}")
    return given[0]


def _check_prefix(context: click.Context, parameter: click.Parameter, prefix: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}", prefix):
        raise click.BadParameter("use letters, digits, and . _ -")
    return prefix.rstrip(".")


sites_argument = click.argument(
    "sites", metavar="SITE...", nargs=-1, required=True, type=FILE, envvar="DAMSTREAM_SITES"
)
prefix_option = option("--prefix", default="dam", callback=_check_prefix, help="Of the topics and the Redis keys.")
