"""Readings out of `serve` and out of a worker: over HTTP, from their stores, and after `void` and `note`."""

import tarfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from damstream.client import readings as over_http
from damstream.export import sources, workbook
from damstream.http.credentials import Credential, digest, write_credentials
from damstream.site.file import load_site
from tests.pages import ROOT, blocks, commands
from tests.servers.damstream import eventually
from tests.service.dams import reading, site_file
from tests.terminal import refused, run, table
from tests.views.dams import document

DAY_ONE = "2023-11-15T00:00"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def export(*arguments):
    run("export", *arguments, "--out", "out.parquet")
    return pl.read_parquet("out.parquet")


def test_corrections_voids_and_notes_come_out_of_every_source_and_format(host, request, tmp_path, monkeypatch):
    for module in (over_http, sources):
        monkeypatch.setattr(module, "PAGE_ROWS", 2)
    site = site_file(tmp_path, points=("P1", "=P2"))
    site.write_text(site.read_text() + "calibration = { offset = 10 }\n")
    on_serve = "serve" in request.node.callspec.id
    stored = ("--data", tmp_path / "data") if on_serve else ("--archive", request.getfixturevalue("postgres_url"))
    service = host(site, *(() if on_serve else stored))

    def send(text, revisions):
        Path("in.csv").write_text(text)
        run("send", site, "in.csv", *service.reach)
        eventually(lambda: len(service.records("/sites/weir/readings?revisions=true")) == revisions)

    send(f"time,P1,=P2\n{DAY_ONE},1,2\n2023-11-16,3,dry\n2023-11-17,5,6\n", 6)
    send(f"time,P1\n{DAY_ONE},1.5\n", 7)
    run("alarms", "void", site, "P1", "--time", "2023-11-16", "--why", "wrong day", *service.reach)
    run("alarms", "note", "weir", "=P2", "--time", f"{DAY_ONE}Z", "--why", "=in\x01 rain\n<b>", *service.reach)
    assert "2023-11-18" in refused("alarms", "void", site, "P1", "--time", "2023-11-18", "--why", "x", *service.reach)
    audit = table("alarms", "audit", "weir", "--url", service.url)
    assert [(each["action"], each["point"]) for each in audit[-2:]] == [("void", "P1"), ("note", "'=P2")]

    in_force = export("weir", "--url", service.url)
    assert in_force.drop("time").rows() == [
        ("=P2", 12, "measured", 1),
        ("P1", 1.5, "measured", 1),
        ("=P2", None, "dry", 0),
        ("=P2", 16, "measured", 0),
        ("P1", 5, "measured", 0),
    ]
    assert_frame_equal(export("weir", *stored), in_force)
    assert_frame_equal(export(site, "--url", service.url, "--point", "P1", "--to", "2023-11-16"), in_force[1])

    revisions = export(site, *stored, "--revisions")
    assert_frame_equal(export("weir", "--url", service.url, "--revisions"), revisions)
    assert revisions.filter(pl.col("note").is_not_null()).select("raw", "status", "note").rows() == [
        (2, "measured", "=in\x01 rain\n<b>"),
        (3, "void", "wrong day"),
    ]
    assert revisions.select("source", "arrived").null_count().row(0) == (0, 0)

    monkeypatch.setattr(workbook, "SHEET_ROWS", 6)  # which parts the void from the reading that it withdraws
    for name in ("back.csv", "back.xlsx", "back.parquet"):
        run("export", "weir", *stored, "--revisions", "--out", name)
        assert_frame_equal(export(site, name).drop("revision"), in_force.drop("revision"))
    assert "'=in" in Path("back.csv").read_text()
    send(Path("back.csv").read_text() + "2023-11-19T00:00:00Z,P1,7,measured,0\n", revisions.height + 1)
    assert "elsewhere" in refused("export", "elsewhere", *stored, "--out", "none.csv")


def test_a_reader_pages_through_the_readings_as_the_manual_says(serve, tmp_path, monkeypatch):
    roles = {"guest": Credential(["read"], digest("guest")), "logger": Credential(["send"], digest("logger"))}
    write_credentials(tmp_path / "credentials.json", roles)
    service = serve(site_file(tmp_path).rename("site.toml"), "--credentials", tmp_path / "credentials.json")
    messages = [reading(number, point=point) for number in range(5) for point in ("P1", "P2")]
    service.request("/readings", messages, Authorization="Bearer logger")

    def get(query, token="guest"):
        return service.request(f"/sites/weir/readings?{query}", Authorization=f"Bearer {token}")

    assert (get("", "nobody")[0], get("", "logger")[0]) == (401, 403)
    records, cursor = [], ""
    while cursor is not None:
        page = get(f"limit=3&from=2023-11-15T01:00:01%2B01:00{cursor}")[1]
        records, cursor = records + page["records"], page["next"] and f"&cursor={page['next']}"
    assert [(each["point"], each["value"]) for each in records] == [(m["point"], m["value"]) for m in messages[2:]]
    assert get("revisions=true")[1]["records"][0]["flags"] == ["unfitted"]
    for query, message in {
        "point=P3": "no point or load named 'P3'",
        "points=P1": "`points` is not a parameter",
        "limit=100001": "from 1 to 100000",
        "limit=0": "from 1 to 100000",
        "cursor=%C3%A9": "not one that an earlier page gave",
        "from=yesterday": "write a time such as",
        "revisions=yes": "must be false or true",
    }.items():
        status, body = get(query)
        assert status == 400 and message in body["message"], query

    asked, answer = blocks("export.md", "console")[0].splitlines()
    assert get(asked.partition("?")[2].rstrip("'"))[1] == pl.read_json(answer.encode()).row(0, named=True)
    monkeypatch.setenv("DAMSTREAM_TOKEN", "guest")
    Path("damstream-data").symlink_to("data")
    for command in commands("export.md", {"http://127.0.0.1:8080": service.url}):
        assert run(*command).startswith(("Wrote 10 ", "Wrote 5 readings to P1.xlsx"))
    assert Path("understood.csv").read_text() == Path("readings.csv").read_text()


def test_a_folder_that_0_1_0_left_gives_the_same_before_and_after_it_is_served(serve, tmp_path):
    with tarfile.open(ROOT / "tests/upgrade/summarised-0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    site, sent = load_site("site.toml"), pl.read_parquet("sent.parquet")
    before, point = export("site.toml", "--data", "data"), site.points[1].id
    assert_frame_equal(export(site.id, "--data", "data", "--point", point), before.filter(point=point))
    run("report", site.id, "--data", "data", "--out", "before.html")

    own = sent.filter(point=point).cast({"time": pl.Datetime("us", "UTC")})
    means = own.group_by(pl.col("time").dt.date()).agg(pl.mean("value"))
    marked = before.filter(point=point, status="daily_mean").with_columns(pl.col("time").dt.date())[:-1]
    assert marked.height > 600
    both = marked.join(means, "time")
    np.testing.assert_allclose(both["value"], both["value_right"])
    level = sent.filter(point="level")["value"]
    assert before.filter(point="level")["value"].is_between(level.min(), level.max()).all()
    assert before.filter(point=point, status="measured")["value"].to_list() == own["value"][-256:].to_list()

    service = serve("site.toml")
    assert_frame_equal(export(site.id, "--url", service.url), before)
    run("report", site.id, "--url", service.url, "--out", "after.html")
    traces = [document(tmp_path / name)["traces"][site.index[point]] for name in ("before.html", "after.html")]
    assert traces[0] == traces[1] and traces[0]["accuracy"]["daily_means"] == marked.height + 1
