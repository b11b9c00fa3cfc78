"""Who gets in. A listener for another address is judged by its settings, but is only ever opened on loopback."""

import asyncio
from contextlib import AsyncExitStack
from ipaddress import ip_network

import msgspec
import pytest
from aiohttp import DummyCookieJar, web
from aiohttp.test_utils import TestClient, TestServer

from damstream.http import identity, sessions
from damstream.http.credentials import Credential, CredentialsFile, digest, write_credentials
from damstream.http.identity import Authenticator, Identity, Proxy
from damstream.http.listener import Listener
from damstream.http.replies import reply
from damstream.store import StoreError, open_store
from damstream.types.commands import Acknowledge, read_command

SHARED = Authenticator("sesame")
LOCAL, EXPOSED = Listener(), Listener("0.0.0.0")
GUARDED, PROXIED = Listener("0.0.0.0", authenticator=SHARED), Listener(names=("dam.example",))
JSON = {"Content-Type": "application/json"}
NAMED = {role: Credential([role], digest(f"{role}-token")) for role in ("read", "send", "operate")}
REQUESTS = ["GET /", "HEAD /sites", "GET /sites", "POST /readings", "POST /commands", "PUT /added-later"]


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


async def done(request):
    return reply({"ok": True})


async def failing(request):
    return reply({"ok": False, "problems": ["weir at 10.1.2.3"], "warnings": []}, 503)


@pytest.fixture(autouse=True)
def no_delay(monkeypatch):
    monkeypatch.setattr(identity, "WRONG_TOKEN_DELAY", 0)


@pytest.fixture
def store(tmp_path):
    with open_store(tmp_path / "data") as store:
        yield store


@pytest.fixture
def file(tmp_path):
    write_credentials(tmp_path / "credentials.json", NAMED)
    return tmp_path / "credentials.json"


@pytest.fixture
async def connect(store):
    async with AsyncExitStack() as stack:

        async def connect(listener, store=store):
            routes = [web.route("*", path, done) for path in {each.split()[1] for each in REQUESTS}]
            routes += [web.get("/healthz", failing), web.get("/readyz", done), sessions.Sessions(store)]
            server = TestServer(listener.application(routes), host="127.0.0.1")
            return await stack.enter_async_context(TestClient(server, cookie_jar=DummyCookieJar()))

        yield connect


@pytest.fixture
async def client(connect, file):
    return await connect(Listener(authenticator=Authenticator("sesame", CredentialsFile(file))))


async def statuses(client, headers):
    return [(await client.request(*each.split(), headers=headers)).status for each in REQUESTS]


async def log_in(client, token):
    (cookie,) = (await client.post("/session", json={"token": token})).cookies.values()
    return {"Cookie": f"{cookie.key}={cookie.value}"}


@pytest.mark.parametrize(
    ("listener", "method", "headers", "status"),
    [
        (LOCAL, "GET", {}, 200),
        (LOCAL, "POST", {}, 200),
        (LOCAL, "POST", {"Host": "localhost:8080", "Origin": "http://localhost:8080"}, 200),
        (LOCAL, "POST", {"Host": "[::1]:8080"}, 200),
        (LOCAL, "POST", {"Origin": "https://elsewhere.example"}, 403),
        (LOCAL, "POST", {"Host": "localhost:8080", "Origin": "http://localhost:3000"}, 403),
        (LOCAL, "POST", {"Origin": "null"}, 403),
        (LOCAL, "POST", {"Host": "rebound.example:8080", "Origin": "http://rebound.example:8080"}, 403),
        (LOCAL, "GET", {"Host": "rebound.example:8080"}, 403),
        (PROXIED, "POST", {"Host": "dam.example", "Origin": "https://dam.example"}, 200),
        (PROXIED, "POST", {"Origin": "https://dam.example", **JSON}, 200),
        (PROXIED, "POST", {"Host": "dam.example", "Origin": "https://dam.example:3000"}, 403),
        (EXPOSED, "GET", {}, 403),
        (EXPOSED, "POST", {}, 403),
        (EXPOSED, "POST", bearer("None"), 403),
        (GUARDED, "GET", {"Host": "worker:8080", **bearer("sesame")}, 200),
        (Listener("0.0.0.0", 0, SHARED, ("worker",)), "GET", {"Host": "rebound.example", **bearer("sesame")}, 403),
        (GUARDED, "GET", {}, 401),
        (GUARDED, "POST", {}, 401),
        (GUARDED, "POST", bearer("sésame"), 401),
        (GUARDED, "POST", bearer(""), 401),
        (GUARDED, "POST", bearer("sesame"), 200),
        (Listener(authenticator=SHARED), "GET", {}, 401),
        (Listener(authenticator=SHARED), "POST", {}, 401),
    ],
)
async def test_addresses_hosts_and_origins(connect, listener, method, headers, status):
    response = await (await connect(listener)).request(method, "/sites", headers=headers)
    assert response.status == status
    assert "sesame" not in await response.text()


@pytest.mark.parametrize(
    ("token", "expected"),
    [
        ("wrong", [401] * 6),
        (digest("operate-token"), [401] * 6),
        ("read-token", [200, 200, 200, 403, 403, 403]),
        ("send-token", [403, 403, 403, 200, 403, 403]),
        ("operate-token", [200] * 6),
        ("sesame", [200] * 6),
    ],
)
async def test_each_role_may_do_its_own_part(client, token, expected):
    assert await statuses(client, bearer(token)) == expected


async def test_wrong_tokens_are_answered_late_and_hold_up_no_right_one(client, monkeypatch):
    monkeypatch.setattr(identity, "WRONG_TOKEN_DELAY", 3600)

    def attempts(token):
        asked = [client.get(path, headers=bearer(token)) for path in ("/sites", "/readyz")]
        return [asyncio.ensure_future(each) for each in (*asked, client.post("/session", json={"token": token}))]

    wrong = [each for number in range(10) for each in attempts(f"guess-{number}")]
    for _ in range(2):
        assert [response.status for response in await asyncio.gather(*attempts("sesame"))] == [200] * 3
    assert not any(each.done() for each in wrong)
    for each in wrong:
        each.cancel()


async def test_a_wrong_token_is_logged_once_a_minute_even_if_it_only_reads(client, caplog):
    await client.get("/sites")
    assert "Refused" not in caplog.text
    for _ in range(2):
        await client.get("/sites", headers=bearer("guess"))
    assert caplog.text.count("Refused GET /sites") == 1 and "guess" not in caplog.text


async def test_a_file_with_nobody_in_it_lets_nobody_in(connect, file):
    write_credentials(file, {})
    client = await connect(Listener(authenticator=Authenticator(file=CredentialsFile(file))))
    assert await statuses(client, {}) == [401] * 6


async def test_a_stranger_learns_only_whether_a_health_check_passes(connect, client):
    for asker, headers in [(await connect(EXPOSED), {}), (client, {}), (client, bearer("send-token"))]:
        for path, status in [("/healthz", 503), ("/readyz", 200)]:
            response = await asker.get(path, headers=headers)
            assert (response.status, await response.json()) == (status, {"ok": status == 200})
    for asker, headers in [(await connect(LOCAL), {}), (client, bearer("read-token"))]:
        assert (await (await asker.get("/healthz", headers=headers)).json())["problems"] == ["weir at 10.1.2.3"]


async def test_a_login_has_a_safe_cookie_and_the_roles_of_its_token(client):
    for origin, secure in [("http", ""), ("https", True)]:
        headers = {"Host": "localhost", "Origin": f"{origin}://localhost"}
        (cookie,) = (await client.post("/session", json={"token": "read-token"}, headers=headers)).cookies.values()
        assert (cookie["httponly"], cookie["samesite"], cookie["secure"]) == (True, "Strict", secure)
    assert await statuses(client, await log_in(client, "read-token")) == [200, 200, 200, 403, 403, 403]
    operator = await log_in(client, "operate-token")
    assert await statuses(client, operator | {"Origin": "http://127.0.0.1:3000"}) == [200, 200, 200, 403, 403, 403]
    assert await statuses(client, {"Cookie": operator["Cookie"] + "x"}) == [401] * 6


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({"json": {"token": "wrong"}}, 401),
        ({"json": {"token": ""}}, 401),
        ({"json": {"token": "send-token"}}, 403),
        ({"json": {"token": "sesame"}, "headers": {"Origin": "https://elsewhere.example"}}, 403),
        ({"data": {"token": "sesame"}}, 415),
        ({"json": {"token": "x" * 5000}}, 413),
        ({"json": {"token": "\ud800"}}, 400),
        ({"json": []}, 400),
    ],
)
async def test_a_bad_login_gets_no_cookie(client, options, status):
    response = await client.post("/session", **options)
    assert (response.status, len(response.cookies)) == (status, 0)


@pytest.mark.parametrize("backend", ["sqlite", "redis"])
async def test_a_login_holds_on_every_listener_of_a_store_until_logout_or_expiry(
    connect, backend, tmp_path, redis_url, prefix, monkeypatch
):
    address = redis_url if backend == "redis" else tmp_path
    with open_store(address, prefix) as one, open_store(address, prefix) as other:
        first, second = await connect(GUARDED, one), await connect(GUARDED, other)
        cookie, kept = await log_in(first, "sesame"), await log_in(first, "sesame")
        assert (await second.get("/sites", headers=cookie)).status == 200
        await second.delete("/session", headers=cookie)
        assert [(await first.get("/sites", headers=each)).status for each in (cookie, kept)] == [401, 200]

        monkeypatch.setattr(sessions, "_LIFETIME", 1)
        cookie = await log_in(first, "sesame")
        async with asyncio.timeout(30):
            while (await second.get("/sites", headers=cookie)).status == 200:
                await asyncio.sleep(0.1)


async def test_tokens_and_health_checks_work_while_the_store_is_down(client, store, monkeypatch):
    cookie = await log_in(client, "sesame")

    def down(key):
        raise StoreError("down")

    monkeypatch.setattr(store, "session", down)
    assert (await client.get("/sites", headers=cookie)).status == 503
    assert (await client.get("/readyz", headers=cookie)).status == 200
    assert await statuses(client, bearer("sesame")) == [200] * 6


async def test_a_removed_credential_and_its_logins_end_at_once(client, file):
    cookie = await log_in(client, "operate-token")
    write_credentials(file, {"read": NAMED["read"]})
    assert await statuses(client, cookie) == await statuses(client, bearer("operate-token")) == [401] * 6


async def test_a_spoilt_file_shuts_no_logger_out_and_is_reported_until_mended(client, file):
    async def warnings():
        return (await (await client.get("/healthz", headers=bearer("read-token"))).json())["warnings"]

    file.write_text("{")
    assert (await client.post("/readings", headers=bearer("send-token"))).status == 200
    assert "is not a credentials file" in (await warnings())[0]
    write_credentials(file, NAMED)
    assert await warnings() == []


@pytest.mark.parametrize(
    ("address", "roles", "names", "expected"),
    [
        ("127.0.0.1", (), ["operate"], [200] * 6),
        ("127.0.0.0/8", ("read",), ["Inês"], [200, 200, 200, 403, 403, 403]),
        ("127.0.0.1", (), ["Inês"], [403] * 6),
        ("127.0.0.2", ("read",), ["operate"], [401] * 6),
        ("127.0.0.1", ("read",), ["operate", "Inês"], [401] * 6),
        ("127.0.0.1", ("read",), [""], [401] * 6),
        ("127.0.0.1", ("read",), [], [401] * 6),
    ],
)
async def test_the_proxys_header_is_believed_only_from_the_proxy(connect, file, address, roles, names, expected):
    proxy = Proxy("X-User", (ip_network(address),), roles)
    client = await connect(Listener(authenticator=Authenticator(None, CredentialsFile(file), proxy)))
    headers = [("X-Forwarded-For", "127.0.0.2"), *(("X-User", name) for name in names)]
    assert await statuses(client, headers) == expected


async def test_a_malformed_request_does_not_put_its_token_in_the_log(caplog):
    async def broken(request):
        raise RuntimeError("a fault of ours")

    async with Listener(port=0, authenticator=SHARED).serving([web.get("/", broken)]) as url:
        # The first has a token from a file with Windows line ends.
        for header, status in [(": Bearer sesame\r", 400), (" : Bearer sesame", 400), (": Bearer sesame", 500)]:
            reader, writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
            writer.write(f"GET / HTTP/1.1\r\nHost: localhost\r\nAuthorization{header}\r\n\r\n".encode())
            assert int((await reader.readline()).split()[1]) == status
            writer.close()
    assert "sesame" not in caplog.text
    assert caplog.text.count("not valid HTTP") == 1 and "a fault of ours" in caplog.text


def test_a_named_token_keeps_its_name_and_role_when_it_is_also_the_shared_one(file):
    authenticator = Authenticator("read-token", CredentialsFile(file))
    assert authenticator.by_digest(digest("read-token"), "token") == Identity("read", ["read"], "token")


def test_the_longest_who_is_still_a_command_when_marked_as_unverified():
    signed = Identity(None, ["operate"], "token").sign(
        Acknowledge(site="s", id="1", who="x" * 2000, why="y", alarm="a")
    )
    assert read_command(msgspec.json.encode(signed)).who.endswith("x (shared token)")
