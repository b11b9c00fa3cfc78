import os
import tempfile
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from tests.servers import KafkaServer, PostgresServer, RedisServer
from tests.servers.postgres import empty_schema

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Folders whose files are slow and wait for servers. They start first, so that no process is left with one at the end.
SLOW_FIRST = ["faults", "views", "service", "deploy", "gateway", "operate", "notify", "install"]


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(items):
    rank = {folder: place for place, folder in enumerate(SLOW_FIRST)}
    items.sort(key=lambda item: rank.get(item.path.parent.name, len(rank)))
    for item in items:
        # One process runs a whole file, or all of `views`, so that their fixtures are made once.
        folder = item.path.parent.name
        item.add_marker(pytest.mark.xdist_group(folder if folder == "views" else f"{folder}.{item.path.stem}"))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config):
    """Start one Kafka for all the processes of a parallel run. Each would otherwise start its own."""
    if not os.environ.get("TEST_KAFKA"):
        config.add_cleanup((stack := ExitStack()).close)
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="damstream-kafka-"))
        os.environ["TEST_KAFKA"] = stack.enter_context(KafkaServer(folder)).address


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


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    """The URL of PostgreSQL: the one in $TEST_POSTGRES, or else one started for this run."""
    if url := os.environ.get("TEST_POSTGRES"):
        yield url
    else:
        with PostgresServer(tmp_path_factory.mktemp("postgres")) as server:
            yield server.url


@pytest.fixture
def postgres_url(postgres):
    """The URL of an empty archive that no other test has."""
    with empty_schema(postgres) as url:
        yield url


@pytest.fixture(scope="session", autouse=True)
def data_home(tmp_path_factory):
    """Where a worker keeps its archive unless it is given one."""
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("data-home"))


@pytest.fixture
def prefix():
    """A prefix for topics and Redis keys that no other test has."""
    return f"test-{uuid.uuid4().hex[:10]}"
