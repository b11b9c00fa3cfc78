"""Bytewax: its batch operators throughout, at least once, with a snapshot to SQLite every 5 s."""

from collections import defaultdict
from datetime import timedelta
from pathlib import Path

import bytewax.operators as op
from bytewax.connectors.kafka import KafkaSink, KafkaSinkMessage, KafkaSource
from bytewax.dataflow import Dataflow
from bytewax.recovery import RecoveryConfig, init_db_dir
from bytewax.run import cli_main

from benchmarks.speed.peers.job import Settings, Site, decode
from benchmarks.speed.peers.reading_log import ReadingLog

settings = Settings.given()
log = ReadingLog(settings.folder)
ALARMS = f"{settings.prefix}.alarms"
BATCH_READINGS = 10_000


def by_site(messages):
    """One item a site and batch, so that Bytewax routes a few lists and not every message."""
    batches = defaultdict(list)
    for message in messages:
        batches[message.key].append(decode(message.value))
    return [(key.decode(), batch) for key, batch in batches.items()]


class Scoring(op.StatefulBatchLogic):
    def __init__(self, snapshot):
        self._site, self._snapshot = None, snapshot or {}

    def on_batch(self, batches):
        name = batches[0][0].site
        if self._site is None:
            self._site = Site(name, settings, log)
            for page in self._snapshot.items():
                self._site.load_page(*page)
        site, key = self._site, name.encode()
        # Saying that there are no headers spares a list for each message.
        messages = [KafkaSinkMessage(key, each, None, None) for batch in batches for each in site.take_batch(batch)]
        messages += [KafkaSinkMessage(key, alarm, ALARMS) for alarm in site.alarms]
        site.alarms.clear()
        log.write_if_full()
        return [messages], self.RETAIN

    def snapshot(self):
        return {key: self._site.page(key) for key in self._site.keys()}  # noqa: SIM118


flow = Dataflow("dam")
source = KafkaSource(
    [settings.kafka],
    [settings.source],
    batch_size=BATCH_READINGS // settings.per_message,
    add_config={"fetch.queue.backoff.ms": 10},  # or a backlog is read in bursts a second apart
)
batches = op.flat_map_batch("decode", op.input("readings", flow, source), by_site)
outputs = op.flat_map("unkey", op.stateful_batch("score", batches, Scoring), lambda pair: pair[1])
op.output("out", outputs, KafkaSink([settings.kafka], f"{settings.prefix}.forecasts", add_config={"acks": "all"}))

folder = Path(settings.folder, "recovery")
folder.mkdir()
init_db_dir(folder, 1)
cli_main(flow, epoch_interval=timedelta(seconds=5), recovery_config=RecoveryConfig(folder, timedelta(0)))
