from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from damstream.cli.options import FOLDER, option, sites_argument
from damstream.cli.options.host import log_option, read_site_files
from damstream.cli.options.inputs import source_options
from damstream.cli.options.kafka import kafka_options
from damstream.cli.options.listener import listen_options
from damstream.errors import InputError

if TYPE_CHECKING:
    from damstream.gateway.sources import Sources
    from damstream.http.listener import Listener
    from damstream.kafka.connection import Kafka


@click.command("gateway")
@sites_argument
@option("--data", type=FOLDER, default="damstream-gateway", help="Where to keep the spool and the bookmarks.")
@option("--spool-mb", type=click.FloatRange(0, min_open=True), default=1000.0, help="The most to keep for Kafka.")
@source_options
@kafka_options
@listen_options("127.0.0.1:8081")
@log_option
def command(
    sites: tuple[Path, ...],
    data: Path,
    spool_mb: float,
    sources: "Sources",
    kafka: "Kafka | None",
    listener: "Listener",
    log_level: str,
) -> None:
    """Carry readings from MQTT, HTTP and logger files into Kafka, keeping them on disk while it is out of reach.

    Each option can also be set as DAMSTREAM_<OPTION>.
    """
    from damstream.gateway.server import Gateway
    from damstream.gateway.spool import Spool
    from damstream.service.process import run_until_stopped, start_log

    if not kafka:
        raise InputError("say where Kafka is, with --kafka HOST:PORT; without Kafka, `serve` takes the same sources")
    start_log(log_level)
    files = read_site_files(sites)

    async def run(gateway: Gateway) -> None:
        async with listener.serving(gateway.routes()):
            await gateway.run()

    with closing(Spool(data, round(spool_mb * 1e6))) as spool:
        run_until_stopped(run(Gateway(files, sources, data, spool, kafka)))
