from tests.operate.conftest import host  # noqa: F401
from tests.service.conftest import serve, start, topics, worker  # noqa: F401
