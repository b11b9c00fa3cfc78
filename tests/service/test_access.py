"""The page on security, run as it is written: credentials, `serve` with TLS, and each client."""

import json
import ssl
from pathlib import Path
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from tests.pages import commands
from tests.servers.damstream import Service, eventually
from tests.service.dams import START, action, reading, site_file
from tests.terminal import refused, run, table


class TlsService(Service):
    def request(self, path, body=None, **headers):
        context = ssl.create_default_context(cafile=self.folder.parent / "ca.pem")
        opener = build_opener(ProxyHandler({}), HTTPSHandler(context=context))
        opener.error = lambda protocol, request, response, *_: response  # a refusal is a reply like any other
        headers = {"Content-Type": "application/json"} | {key.replace("_", "-"): text for key, text in headers.items()}
        with opener.open(Request(f"https://{self.address}{path}", body and json.dumps(body).encode(), headers)) as got:
            return got.status, got.read().decode()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("access"), trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    certificate.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    certificate.private_key_pem.write_to_path(folder / "key.pem")
    site_file(folder, load_wait="1s").rename(folder / "site.toml")
    (folder / "today.csv").write_text(f"time,P1\n{START},120\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        yield folder


@pytest.fixture(scope="module")
def tokens(folder):
    adds = [command for command in commands("security.md") if command[:2] == ["credentials", "add"]]
    return {command[2]: run(*command).strip() for command in adds}


@pytest.fixture(scope="module")
def service(folder, tokens):
    """With the options of all the page's `serve` commands at once, and a shared token."""
    options = [word for command in commands("security.md") if command[0] == "serve" for word in command[2:]]
    with TlsService(folder / "run", "serve", "site.toml", *options, "--token", "sesame") as service:
        service.reach = "--url", f"https://{service.address}", "--tls-ca", "ca.pem"
        run("send", "site.toml", "today.csv", *service.reach, "--token", tokens["logger"])
        yield service


def test_the_file_holds_no_token(tokens):
    assert len(tokens["ana"]) == 40 and tokens["ben"] == ""
    assert not any(token in Path("credentials.json").read_text() for token in tokens.values() if token)
    listed = run("credentials", "list", "--credentials", "credentials.json")
    assert listed == "ana: operate\nben: operate (no token)\nlogger: send\nprometheus: read\n"


def test_a_credential_is_replaced_only_on_request_and_the_file_keeps_its_mode(tmp_path):
    file = "--credentials", tmp_path / "credentials.json"
    first = run("credentials", "add", "ana", "--role", "read", *file)
    file[1].chmod(0o640)
    assert "--replace" in refused("credentials", "add", "ana", "--role", "send", *file)
    assert run("credentials", "add", "ana", "--role", "send", "--role", "read", "--replace", *file) != first
    assert run("credentials", "list", *file) == "ana: read, send\n"
    assert "printable" in refused("credentials", "add", "a\nb", "--role", "read", *file)
    assert "no 'eve'" in refused("credentials", "remove", "eve", *file)
    run("credentials", "remove", "ana", *file)
    assert (run("credentials", "list", *file), file[1].stat().st_mode & 0o777) == ("", 0o640)


def test_nothing_of_a_site_is_read_without_a_credential(service, tokens):
    logs = [f"/sites/weir/{log}" for log in ("alarms", "audit", "forecasts", "outlook", "regions", "rejected")]
    views = [f"/page/{view}?site=weir" for view in ("sites", "overview", "history", "traces")]
    for path in ["/", "/metrics", "/sites", "/rejected", "/session", *logs, *views]:
        status, text = service.request(path)
        assert (status, "weir" in text) == (401, False), path
        assert service.request(path, Authorization=f"Bearer {tokens['prometheus']}")[0] == 200, path
    assert service.request("/healthz") == service.request("/readyz") == (200, '{"ok":true}')


def test_the_audit_trail_names_the_credential_and_not_what_was_typed(service, tokens):
    reader = *service.reach, "--token", tokens["prometheus"]
    [alarm] = table("alarms", "list", "--csv", *reader)
    shelve = "alarms", "shelve", "weir", alarm["id"], "--until", "1h", "--why", "test", "--who", "Eve"
    assert "lacks the role `operate`" in refused(*shelve, *reader)
    run(*shelve, *service.reach, "--token", tokens["ana"])
    run(*shelve, *service.reach, "--token", "sesame")
    assert service.request("/commands", action("acknowledge", alarm=alarm["id"]), X_Forwarded_User="ben")[0] == 200
    assert [entry["who"] for entry in table("alarms", "audit", *reader)] == ["ana", "Eve (shared token)", "ben"]
    assert table("alarms", "list", "--csv", *reader)[0]["acknowledged_by"] == "ben"
    assert not any(token in service.output() for token in ("sesame", *tokens.values()) if token)


def test_every_client_takes_a_token_and_a_private_ca(service, tokens, monkeypatch):
    documented = commands("security.md", {r"https://dam.example.org:8080": service.reach[1]})
    clients = [command for command in documented if "--tls-ca" in command]
    for command in [
        *clients,
        *([*each, *service.reach] for each in (["plan", "site.toml", "--withdraw"], ["report", "weir"])),
    ]:
        monkeypatch.delenv("DAMSTREAM_TOKEN", raising=False)
        assert "this needs a token" in refused(*command)
        monkeypatch.setenv("DAMSTREAM_TOKEN", tokens["ana"])
        run(*command)
    assert {command[0] for command in clients} == {"send", "alarms"}
    assert "ana sent Plan for 'weir'" in service.output()


def test_a_client_says_what_is_wrong_with_its_token_or_tls(service, tokens):
    send = "send", "site.toml", "today.csv"
    assert "the token was refused" in refused(*send, *service.reach, "--token", "wrong")
    eventually(lambda: "Refused POST" in service.output())
    assert "Nothing was sent" in refused(*send, "--history", *service.reach, "--token", tokens["logger"])
    assert "give --tls-ca" in run(*send, *service.reach[:2], status=1)
    assert "not trusted" in run(*send, "--url", f"https://localhost:{service.port}", "--tls-ca", "ca.pem", status=1)
    assert "write https://" in run(*send, "--url", f"http://{service.address}", status=1)
    assert "not a PEM certificate" in refused(*send, *service.reach[:3], "today.csv")


def test_history_needs_operate_and_its_refusal_costs_no_live_reading(service, tokens):
    def post(name, *messages):
        status, text = service.request("/readings", messages, Authorization=f"Bearer {tokens[name]}")
        return status, json.loads(text)

    past, live = reading(-60, 120, point="P2") | {"history": True}, reading(1, 120)
    assert post("logger", past)[0] == 422
    status, receipt = post("logger", past, live)
    assert (status, receipt["readings"], [each["reason"] for each in receipt["rejections"]]) == (
        200,
        1,
        ["not_allowed"],
    )
    assert post("ana", past, live)[1]["readings"] == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--credentials absent.json", "`damstream credentials add` makes it"),
        ("--credentials today.csv", "not a credentials file"),
        ("--proxy-header X-User --proxy-role read", "--proxy-address"),
        ("--proxy-header X-User --proxy-address 127.0.0.1", "--proxy-role"),
        ("--proxy-header X-User --proxy-address proxy --proxy-role read", "an IP address"),
        ("--proxy-header X-User --proxy-address 0.0.0.0/0 --proxy-role read", "every address"),
        ("--tls-key key.pem", "needs --tls-cert"),
        ("--tls-cert cert.pem", "--tls-key"),
        ("--tls-cert ca.pem --tls-key key.pem", "its own PEM key"),
        ("--tls-cert cert.pem --tls-key locked.pem", "no passphrase"),
    ],
)
def test_options_that_would_not_protect_the_listener_are_refused(folder, options, message):
    key = serialization.load_pem_private_key(Path("key.pem").read_bytes(), None)
    locked = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.BestAvailableEncryption(b"pw")
    Path("locked.pem").write_bytes(key.private_bytes(*locked))
    assert message in refused("gateway", "site.toml", *options.split())
