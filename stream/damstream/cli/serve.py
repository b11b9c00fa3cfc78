import asyncio
from pathlib import Path
from typing import TYPE_CHECKING

import click

from damstream.cli.options import FOLDER, option, sites_argument
from damstream.cli.options.host import host_options, read_site_files
from damstream.cli.options.inputs import source_options
from damstream.cli.options.listener import listen_options

if TYPE_CHECKING:
    from damstream.gateway.sources import Sources
    from damstream.http.listener import Listener
    from damstream.service.host import Settings


@click.command("serve")
@sites_argument
@option("--data", type=FOLDER, default="damstream-data", help="Where to keep state and results.")
@source_options
@listen_options()
@host_options
def command(
    sites: tuple[Path, ...], data: Path, sources: "Sources", listener: "Listener", settings: "Settings"
) -> None:
    """Run the service in one process: HTTP, MQTT or logger files in, SQLite for state.

    Each option can also be set as DAMSTREAM_<OPTION>.
    """
    from damstream.gateway.sources import link_warnings, run_links
    from damstream.serve.standalone import Standalone, sole_user
    from damstream.service.host import Host
    from damstream.service.process import run_until_stopped
    from damstream.service.site_files import check_site_files
    from damstream.store import open_store

    files = read_site_files(sites, only_copy=True)

    async def serve(standalone: Standalone) -> None:
        links = sources.links([file.site for file in files], data, standalone, standalone.host.site_in_force)
        standalone.host.health.more_warnings.append(lambda: link_warnings(links))
        async with listener.serving(standalone.routes()):
            await asyncio.gather(standalone.run(), run_links(links, standalone.host.metrics.registry))

    with open_store(data) as store, sole_user(data):
        check_site_files(files, store)
        run_until_stopped(serve(Standalone(Host(files, store, store.archive(), settings))))
