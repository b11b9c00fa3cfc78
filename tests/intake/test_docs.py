"""The examples of docs/site-file.md, files.md and messages.md, and the schemas."""

import json
import runpy
from pathlib import Path

import jsonschema
import pytest
from click.testing import CliRunner

from damstream.cli import main
from damstream.intake.rejections import Reason
from damstream.site.file import parse_site
from damstream.types import flags, records
from damstream.types import site as schema
from damstream.types.site import ModelSettings
from tests.pages import DOCS, blocks, commands

GENERATOR = runpy.run_path(str(DOCS / "schemas/generate.py"))


def page(name):
    return (DOCS / name).read_text(encoding="utf-8")


def validate(topic, message):
    jsonschema.validate(message, json.loads(page(f"schemas/{topic}.json")))


@pytest.fixture
def site(tmp_path):
    (tmp_path / "points.csv").write_text(*blocks("site-file.md", "csv"))
    return parse_site("".join(blocks("site-file.md", "toml") + blocks("files.md", "toml")), tmp_path)


def test_the_site_files_examples_work_as_told(site, read):
    table = read("time,VW(1),Therm(1),PZ2B\n2024-05-13,2900,22,200\n", site=site)
    assert {name: value for name, _, value in table.readings} == pytest.approx({"PZ1": 202.12, "PZ2": 200.35})


def test_the_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("readings.csv").write_text(blocks("files.md", "csv")[0])
    for command in commands("site-file.md"):
        result = CliRunner().invoke(main, command)
        assert result.exit_code == 0, result.output
    assert "3 accepted" in result.output


@pytest.mark.parametrize("example", blocks("files.md", "csv"), ids=["long", "wide", "mapped"])
def test_the_tables_give_the_same_readings(site, read, example):
    time = "2024-05-13T06:00:00Z"
    assert set(read(example, site=site).readings) == {
        ("Level", time, 224.3),
        ("CB2", time, -1.25),
        ("PZ1", time, "dry"),
    }


def test_the_messages_are_accepted_and_fit_their_schemas(site, decode):
    *messages, forecast = map(json.loads, blocks("messages.md", "json"))
    for message in messages:
        readings, rejected = decode(message, site=site)
        assert ({time for _, time, _ in readings}, rejected) == ({"2024-07-01T06:00:00Z"}, [])
    for message in messages[:2]:
        validate("readings", message)
    validate("forecasts", forecast)


@pytest.mark.parametrize("topic", GENERATOR["TOPICS"])
def test_the_schemas_are_those_of_the_code(topic):
    assert page(f"schemas/{topic}.json") == GENERATOR["schema"](topic), "run python docs/schemas/generate.py"


def test_every_key_field_flag_and_reason_is_documented():
    settings = (schema.Point, schema.Feed, schema.Calibration, schema.Layout, ModelSettings)
    results = (records.Forecast, records.Outlook, records.AlarmChange, records.Membership, records.Rejection)
    names = {name for struct in settings + results for name in struct.__struct_fields__} - {"feeds"}
    names |= {reason.name.lower() for reason in Reason} | set(flags.names(-1))
    manual = page("site-file.md") + page("files.md") + page("messages.md")
    assert {name for name in names if f"`{name}" not in manual} == set()
