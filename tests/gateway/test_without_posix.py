"""The nearest that Linux comes to a run on Windows."""

import os
from pathlib import Path

import pytest

from tests.servers import free_port
from tests.servers.damstream import Service, eventually
from tests.service.dams import reading, site_file


@pytest.mark.parametrize("command", ["serve", "gateway"])
def test_it_takes_a_message_and_a_watched_file_and_stops(tmp_path, command):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.csv").write_text(f"time,{reading(0)['point']}\n2024-05-13 06:00,5\n")
    kafka = ["--kafka", f"127.0.0.1:{free_port()}"] * (command == "gateway")  # away, so that all stays in the spool
    options = "--data", tmp_path / "data", "--watch", tmp_path / "in", *kafka
    service = Service(tmp_path, command, site_file(tmp_path), *options)
    paths = Path(__file__).with_name("no_posix"), os.environ.get("PYTHONPATH")
    service.environment = {"PYTHONPATH": os.pathsep.join(map(str, filter(None, paths)))}
    with service:
        assert service.request("/readings", reading(0))[0] in (200, 202)
        if kafka:
            eventually(lambda: service.metric('damstream_gateway_readings_total{site="weir"}') == 2)
        else:
            eventually(lambda: len(service.records("/sites/weir/forecasts")) == 2)
        eventually(lambda: list((tmp_path / "data").glob("bookmarks-*.json")))
        assert service.stop() == 0
