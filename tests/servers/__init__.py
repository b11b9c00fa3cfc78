"""Real servers on loopback, for the tests, the benchmarks and `make servers`."""

from tests.servers.kafka import KafkaServer
from tests.servers.postgres import PostgresServer
from tests.servers.process import Server, Unavailable, free_port
from tests.servers.redis import RedisServer

__all__ = ["KafkaServer", "PostgresServer", "RedisServer", "Server", "Unavailable", "free_port"]
