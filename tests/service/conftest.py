from contextlib import ExitStack
from itertools import count

import pytest

from tests.servers.forked import ForkedService
from tests.service.topics import Topics


@pytest.fixture
def start(tmp_path):
    """Start a service, which is killed when the test ends. Its log is shown if the test fails."""
    numbers = count()
    with ExitStack() as stack:

        def start(*arguments, environment=None, **options):
            service = ForkedService(tmp_path / f"service-{next(numbers)}", *arguments, **options)
            service.environment = environment or {}
            stack.callback(lambda: print(service.log.read_text()))
            return stack.enter_context(service)

        yield start


@pytest.fixture
def topics(kafka, prefix):
    return Topics(kafka, prefix)


@pytest.fixture
def worker(start, topics, redis_url):
    def worker(*arguments, **options):
        return start("worker", *topics.options, "--redis", redis_url, "--partitions", 2, *arguments, **options)

    return worker


@pytest.fixture
def serve(start, tmp_path):
    return lambda *arguments, **options: start("serve", "--data", tmp_path / "data", *arguments, **options)
