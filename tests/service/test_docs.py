"""The page on operations says what the commands do."""

import shlex
from pathlib import Path

import pytest

from damstream.cli import serve, worker
from tests.pages import DOCS, blocks
from tests.servers.damstream import damstream
from tests.service.dams import START, site_file

PAGE = (DOCS / "operations.md").read_text()


@pytest.mark.parametrize("example", blocks("operations.md", "sh"), ids=lambda text: text.split()[1])
def test_the_examples_run(example, start, tmp_path, kafka, redis_url, prefix, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DAMSTREAM_PREFIX", prefix)
    site_file(tmp_path).rename("site.toml")
    rows = [f"{START + 86_400 * day},{50 + day % 7}\n" for day in range(41)]
    Path("past.csv").write_text("".join(["time,P1\n", *rows[:-1]]))
    Path("today.csv").write_text("time,P1\n" + rows[-1])

    first, *others = example.replace("127.0.0.1:9092", kafka).replace("redis://127.0.0.1:6379", redis_url).splitlines()
    service = start(*shlex.split(first)[1:])
    for line in others:
        assert damstream(*shlex.split(line.replace("http://127.0.0.1:8080", service.url))[1:]).returncode == 0
    assert service.records("/sites")[0]["model"] == 1


@pytest.mark.parametrize("command", [serve.command, worker.command], ids=["serve", "worker"])
def test_every_option_has_its_variable(command):
    for option in command.params[1:]:
        assert option.envvar == "DAMSTREAM_" + option.opts[0][2:].upper().replace("-", "_")


def test_every_option_of_a_worker_is_on_the_page():
    assert [option.opts[0] for option in worker.command.params[1:] if f"`{option.opts[0]}`" not in PAGE] == []
