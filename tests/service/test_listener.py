"""Who may post. A listener for another address is judged by its settings, but is only ever opened on loopback."""

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from damstream.http.listener import Listener
from damstream.http.replies import reply

LOCAL, OPEN = Listener(), Listener("0.0.0.0")
GUARDED, PROXIED = Listener("0.0.0.0", token="sesame"), Listener(names=("dam.example",))


async def done(request):
    return reply({"ok": True})


@pytest.mark.parametrize(
    ("listener", "method", "headers", "status"),
    [
        (LOCAL, "POST", {}, 200),
        (LOCAL, "POST", {"Host": "localhost:8080", "Origin": "http://localhost:8080"}, 200),
        (LOCAL, "POST", {"Host": "[::1]:8080"}, 200),
        (LOCAL, "POST", {"Origin": "https://elsewhere.example"}, 403),
        (LOCAL, "POST", {"Host": "localhost:8080", "Origin": "http://localhost:3000"}, 403),
        (LOCAL, "POST", {"Origin": "null"}, 403),
        (LOCAL, "POST", {"Host": "rebound.example:8080", "Origin": "http://rebound.example:8080"}, 403),
        (LOCAL, "GET", {"Host": "rebound.example:8080"}, 403),
        (PROXIED, "POST", {"Host": "dam.example", "Origin": "https://dam.example"}, 200),
        (PROXIED, "POST", {"Origin": "https://dam.example"}, 200),
        (OPEN, "GET", {"Host": "worker:8080"}, 200),
        (Listener("0.0.0.0", names=("worker",)), "GET", {"Host": "rebound.example"}, 403),
        (OPEN, "POST", {}, 403),
        (OPEN, "POST", {"Authorization": "Bearer None"}, 403),
        (GUARDED, "POST", {}, 401),
        (GUARDED, "POST", {"Authorization": "Bearer sésame"}, 401),
        (GUARDED, "POST", {"Authorization": "Bearer sesame"}, 200),
        (Listener(token="sesame"), "POST", {}, 401),
    ],
)
async def test_guard(listener, method, headers, status):
    application = listener.application([web.route("*", "/", done)])
    async with TestClient(TestServer(application, host="127.0.0.1")) as client:
        response = await client.request(method, "/", headers=headers)
        assert response.status == status
        assert "sesame" not in await response.text()
