"""What `backup`, `restore` and `rebuild` share: where the site is kept, and who asks."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from damstream import clock
from damstream.cli.files import check_data_folder
from damstream.cli.operating import login
from damstream.cli.options import group, option
from damstream.cli.options.store import Place
from damstream.errors import InputError

if TYPE_CHECKING:
    from damstream.archive import Archive
    from damstream.service.recovery import Request
    from damstream.store import Store


def _request(who: str | None, why: str, resend: str) -> "Request":
    from damstream.service.recovery import Request

    return Request(who or login(), why, clock.duration(resend))


request_options = group(
    "request",
    _request,
    option("--who", help="Your name for the audit trail, if not your login."),
    click.option("--why", default="The state was lost or damaged", show_default=True, help="For the audit trail."),
    click.option(
        "--resend",
        metavar="SPAN",
        default="1d",
        show_default=True,
        help="If it is no longer known what was delivered: send again the alarms that cleared within this span.",
    ),
)


def require_state(place: Place) -> None:
    if isinstance(place.address, Path):
        check_data_folder(place.address)


@contextmanager
def opened_to_write(place: Place, archive: str | None, *, create: bool) -> Iterator[tuple["Store", "Archive"]]:
    """Workers may be running, but not `serve`."""
    from damstream.serve.standalone import sole_user
    from damstream.store import open_store

    with ExitStack() as stack:
        store = stack.enter_context(open_store(*place))
        if isinstance(place.address, Path):
            stack.enter_context(sole_user(place.address))
        opened = stack.enter_context(open_beside(store, archive, create=create))
        store.bind_archive(opened)
        yield store, opened


def open_beside(store: "Store", archive: str | None, *, create: bool) -> "Archive":
    if archive and store.holds_archive:
        raise InputError("--archive goes with --redis; `serve` keeps its archive in its --data folder")
    return store.archive(archive, create=create)
