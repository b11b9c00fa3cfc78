import pytest

from tests.service.conftest import serve, start, topics, worker  # noqa: F401


@pytest.fixture(params=["serve", "worker"])
def host(request):
    """Starts either host. The service's `reach` has the options that commands need: for a worker, Kafka's."""

    def host(*arguments):
        service = request.getfixturevalue(request.param)(*arguments)
        service.reach = (
            request.getfixturevalue("topics").options if request.param == "worker" else ("--url", service.url)
        )
        return service

    return host
