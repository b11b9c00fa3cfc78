"""The commands in the pages on actions, backups, the gateway and notifications, run as they are written."""

from pathlib import Path

from tests.pages import DOCS, blocks, commands
from tests.servers.alertmanager import AlertmanagerServer
from tests.servers.damstream import eventually
from tests.servers.mosquitto import MosquittoServer
from tests.servers.receiver import Receiver
from tests.service.dams import reading, site_file
from tests.terminal import run


def test_actions(serve, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    service = serve(site_file(tmp_path, load_wait="1s"))
    monkeypatch.setenv("DAMSTREAM_URL", service.url)
    Path("drawdown.csv").write_text(blocks("actions.md", "csv")[0])
    service.request("/readings", reading(0, 120))
    [alarm] = service.records("/sites/weir/alarms")
    for command in commands("actions.md", {r"limit-\w+": alarm["id"]}):
        run(*command)
    header, *rows = Path("audit.csv").read_text().splitlines()
    assert f"`{header.replace(',', ', ')}`" in (DOCS / "actions.md").read_text()
    assert len(rows) == 6
    assert [run(*command).split()[0] for command in commands("backups.md")] == ["Saved", "Restored", "weir"]


def test_gateway_and_notifications(start, topics, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DAMSTREAM_PREFIX", topics.prefix)
    site_file(tmp_path).rename("site.toml")
    Path("loggers").mkdir()
    Path("loggers/weir.csv").write_text("time,P1\n2023-11-15,120\n")
    with (
        Receiver() as hook,
        Receiver() as people,
        MosquittoServer(tmp_path / "mosquitto") as broker,
        AlertmanagerServer(tmp_path / "alertmanager", people.url) as alerts,
    ):
        servers = {9092: topics.address, 1883: broker.address, 9093: alerts.address, 5001: hook.url[len("http://") :]}
        addresses = {rf"127\.0\.0\.1:{port}\b": address for port, address in servers.items()}
        gateway, serve = commands("gateway.md", addresses)
        start(*gateway)
        topics.await_records("readings", 1)

        service = start(*serve)
        eventually(lambda: service.records("/sites/weir/alarms"))
        service.stop()
        start(*commands("notifications.md", addresses)[0])
        assert eventually(lambda: hook.bodies)[0]["id"] == eventually(people.notices)[0]["labels"]["alarm"]
