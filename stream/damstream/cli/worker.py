import dataclasses
import logging
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from damstream.cli.options import option, sites_argument
from damstream.cli.options.host import host_options, read_site_files
from damstream.cli.options.kafka import kafka_options
from damstream.cli.options.listener import listen_options
from damstream.cli.options.store import archive_option, redis_option, unsafe_redis_option
from damstream.errors import InputError

if TYPE_CHECKING:
    from damstream.http.listener import Listener
    from damstream.kafka.connection import Kafka
    from damstream.service.host import Settings


@click.command("worker")
@sites_argument
@kafka_options
@redis_option
@unsafe_redis_option
@archive_option
@option("--partitions", type=click.IntRange(1, 1024), default=8, help="Of topics that have to be created.")
@option("--replicas", type=click.IntRange(1), help="Of those topics.  [default: 3, or as many as there are brokers]")
@listen_options()
@host_options
def command(
    sites: tuple[Path, ...],
    kafka: "Kafka | None",
    redis: str | None,
    allow_unsafe_redis: bool,
    archive: str | None,
    partitions: int,
    replicas: int | None,
    listener: "Listener",
    settings: "Settings",
) -> None:
    """Run the service on Kafka and Redis. Start as many workers as you need.

    Each option can also be set as DAMSTREAM_<OPTION>.
    """
    if not (kafka and redis):
        raise InputError("a worker needs --kafka HOST:PORT and --redis URL; `damstream serve` needs neither")
    from damstream.service.host import Host
    from damstream.service.process import run_until_stopped
    from damstream.service.site_files import check_site_files
    from damstream.store import open_store
    from damstream.worker.app import Worker

    files = read_site_files(sites)
    if click.get_current_context().get_parameter_source("listen") == ParameterSource.DEFAULT:
        listener = dataclasses.replace(listener, any_port=True)  # a second worker on the machine needs no options

    async def work(worker: Worker) -> None:
        async with listener.serving(worker.routes()):
            await worker.run()

    with open_store(redis, kafka.prefix) as store:
        store.require_safe(allow_loss=allow_unsafe_redis)
        check_site_files(files, store)
        with store.archive(archive) as opened:
            logging.getLogger(__name__).info("The archive is %s", opened.name)
            run_until_stopped(work(Worker(Host(files, store, opened, settings), kafka, partitions, replicas)))
