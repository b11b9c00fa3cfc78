from pathlib import Path
from typing import TYPE_CHECKING

import click

from damstream.cli.hosting import host_options, read_site_files
from damstream.cli.options import FOLDER, listen_options, option, sites_argument

if TYPE_CHECKING:
    from damstream.service.host import Settings
    from damstream.service.listener import Listener


@click.command("serve")
@sites_argument
@option("--data", type=FOLDER, default="damstream-data", help="Where to keep state and results.")
@listen_options()
@host_options
def command(sites: tuple[Path, ...], data: Path, listener: "Listener", settings: "Settings") -> None:
    """Run the service in one process: HTTP in, SQLite for state.

    Each option can also be set as DAMSTREAM_<OPTION>.
    """
    from damstream.clock import FOREVER
    from damstream.service.host import Host
    from damstream.service.lifetime import run_until_stopped
    from damstream.service.standalone import Standalone, sole_user
    from damstream.store import open_store

    # No other process can have brought a newer site file, so these are in force however old they are.
    files = [file._replace(written=FOREVER) for file in read_site_files(sites)]

    async def serve(standalone: Standalone) -> None:
        async with listener.serving(standalone.routes()):
            await standalone.run()

    with open_store(data) as store, sole_user(data):
        run_until_stopped(serve(Standalone(Host(files, store, settings))))
