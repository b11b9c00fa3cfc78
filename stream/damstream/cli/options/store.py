"""The options that say where the state is kept."""

from pathlib import Path
from typing import NamedTuple

import click

from damstream.cli.options import FOLDER, group, option, prefix_option
from damstream.errors import InputError


class Place(NamedTuple):
    """Where a store is: the arguments of `open_store`."""

    address: Path | str
    prefix: str


def _place(data: Path | None, redis: str | None, prefix: str) -> Place:
    if bool(data) == bool(redis):
        raise InputError("say where the state is, with either --data DIR or --redis URL")
    return Place(data or redis or "", prefix)


def _check_redis(context: click.Context, parameter: click.Parameter, url: str | None) -> str | None:
    return url if not url or "://" in url else f"redis://{url}"


redis_option = option(
    "--redis", metavar="URL", callback=_check_redis, help="redis://[USER:PASSWORD@]HOST:PORT, or rediss://"
)
unsafe_redis_option = option(
    "--allow-unsafe-redis",
    is_flag=True,
    help="Start although Redis may evict the state, or forget commits when it stops.",
)
archive_option = option(
    "--archive",
    metavar="URL|FILE",
    help="The workers' archive: postgresql://[USER:PASSWORD@]HOST[:PORT]/DATABASE, or a SQLite file.  "
    "[default: a file in ~/.local/share/damstream, for the workers of one machine]",
)
place_options = group(
    "place", _place, option("--data", type=FOLDER, help="The data folder of `serve`."), redis_option, prefix_option
)
