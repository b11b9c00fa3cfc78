import os
import uuid
from pathlib import Path

import pytest
from hypothesis import settings

from tests.servers import KafkaServer, RedisServer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of real dams' records, beside the checkout. They may not be redistributed with the project."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "dams").is_dir():
        pytest.skip("the real dams' records are not in ../shared")
    return folder


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """HOST:PORT of Apache Kafka: the one in $TEST_KAFKA, or else one started for this run."""
    if address := os.environ.get("TEST_KAFKA"):
        yield address
    else:
        with KafkaServer(tmp_path_factory.mktemp("kafka")) as server:
            yield server.address


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    """The URL of Redis: the one in $TEST_REDIS, or else one started for this run."""
    if url := os.environ.get("TEST_REDIS"):
        yield url
    else:
        with RedisServer(tmp_path_factory.mktemp("redis")) as server:
            yield server.url


@pytest.fixture
def prefix():
    """A prefix for topics and Redis keys that no other test has."""
    return f"test-{uuid.uuid4().hex[:10]}"
