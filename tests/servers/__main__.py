"""Run Apache Kafka, Redis and PostgreSQL on their usual ports until interrupted. Their data goes with them."""

import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from tests.servers import KafkaServer, PostgresServer, RedisServer, Unavailable, free_port
from tests.servers.process import listening

signal.signal(signal.SIGTERM, signal.default_int_handler)
# Debian's package starts a server of its own on the usual port.
postgres_port = free_port() if listening(5432) else 5432
try:
    with (
        suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory(prefix="damstream-servers-") as folder,
        RedisServer(Path(folder, "redis"), 6379) as redis,
        PostgresServer(Path(folder, "postgres"), postgres_port) as postgres,
        KafkaServer(Path(folder, "kafka"), 9092, quick=False) as kafka,
    ):
        print(f"Apache Kafka is on {kafka.address}, Redis on {redis.url} and PostgreSQL on {postgres.url}.")
        print("Ctrl-C stops them.", flush=True)
        while not (ended := [server for server in (kafka, redis, postgres) if server.process.poll() is not None]):
            time.sleep(1)
        sys.exit(f"The server on {ended[0].address} has ended:\n{ended[0].output()[-2000:]}")
except Unavailable as error:
    sys.exit(str(error))
