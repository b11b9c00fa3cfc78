"""Delivery as an operator meets it: `alarms test`, and `serve` with nothing but a mail server."""

import pytest
from click.testing import CliRunner

from damstream.cli import main
from tests.servers import free_port
from tests.servers.damstream import Service, eventually
from tests.service.dams import reading, site_file
from tests.terminal import refused, run


def test_a_test_alarm_goes_down_every_route(alertmanager, people, other, mail, monkeypatch):
    monkeypatch.setenv("DAMSTREAM_NOTIFY", f"{mail.url()} level=critical,site=weir,{mail.url('chief')}")
    said = run("alarms", "test", "--alertmanager", alertmanager.url, "--webhook", other.url)
    assert [line.split(": ")[:2] for line in said.splitlines()] == [
        [route, "arrived"] for route in ("alertmanager-1", "webhook-1", "notify-1", "notify-2")
    ]
    assert [(body["kind"], body["state"]) for body in other.bodies] == [("test", "raised"), ("test", "cleared")]
    assert mail.to("chief")[0]["Subject"] == "TEST of the alarms of weir" and mail.to()
    assert eventually(people.notices)[0]["labels"]["kind"] == "test"
    eventually(lambda: not alertmanager.firing())

    assert "notify-2: skipped" in run("alarms", "test", "arch")
    assert "notify-2: skipped" in run("alarms", "test", "weir", "--level", "warning")
    assert len(mail.to("chief")) == 1


def test_a_route_that_fails_is_named_and_fails_the_command(people, mail):
    people.status, absent = 403, f"127.0.0.1:{free_port()}"
    routes = ["--webhook", people.url, "--alertmanager", f"http://{absent}", "--notify", mail.url()]
    result = CliRunner().invoke(
        main, ["alarms", "test", *routes, "--notify", mail.url().replace(str(mail.port), absent[10:])]
    )
    assert result.exit_code == 1
    assert "webhook-1: FAILED: HTTP status 403" in result.stdout and "notify-1: arrived" in result.stdout
    assert "did not arrive by alertmanager-1, webhook-1, notify-2" in result.stderr
    assert "would reach nobody" in refused("alarms", "test")


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("URL", "word 1 of"),
        ("serve --webhook URL URL", "word 4 of"),
        ("serve --notify=URL level=critical,URL", "word 3 of"),
        ("worker --kafka-tls URL", "word 3 of"),
        ("alarms test --webhook URL URL", "word 5 of"),
        ("alarms list --csv URL", "word 4 of"),
        ("serve --webhok URL", "No such option"),
        ("serve --webhok=URL", "No such option"),
    ],
)
def test_a_url_that_no_option_takes_is_refused_without_being_quoted(command, complaint, people):
    said = refused(*command.replace("URL", people.url.replace("//", "//user:s3cret@")).split())
    assert complaint in said and "s3cret" not in said and not people.requests


def test_serve_mails_an_alarm_and_says_that_its_webhook_refuses_it(tmp_path, mail, people):
    people.status = lambda body: 400
    options = ["--data", tmp_path / "data", "--webhook", people.url, "--silent-after", "5s"]
    service = Service(tmp_path / "service", "serve", site_file(tmp_path), *options)
    service.environment = {"DAMSTREAM_NOTIFY": mail.url()}

    def mailed(words):
        return eventually(lambda: any(words in message.get_content() for message in mail.messages))

    with service:
        service.request("/readings", reading(0, 120))
        mailed("P1 reads 120 l/s, above its critical limit")
        mailed("by webhook-1: some alarm records are refused (HTTP status 400)")
        status, health = service.request("/healthz")
        assert status == 200 and any("webhook-1, for weir" in warning for warning in health["warnings"])
