from tests.service.conftest import serve, start, topics, worker  # noqa: F401
