"""Run Apache Kafka and Redis on their usual ports until interrupted. Their data goes with them."""

import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from tests.servers import KafkaServer, RedisServer, Unavailable

signal.signal(signal.SIGTERM, signal.default_int_handler)
try:
    with (
        suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory(prefix="damstream-servers-") as folder,
        RedisServer(Path(folder, "redis"), 6379) as redis,
        KafkaServer(Path(folder, "kafka"), 9092, quick=False) as kafka,
    ):
        print(f"Apache Kafka is on {kafka.address} and Redis on {redis.url}. Ctrl-C stops them.", flush=True)
        while not (ended := [server for server in (kafka, redis) if server.process.poll() is not None]):
            time.sleep(1)
        sys.exit(f"The server on {ended[0].address} has ended:\n{ended[0].output()[-2000:]}")
except Unavailable as error:
    sys.exit(str(error))
