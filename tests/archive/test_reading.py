"""Pages, views and copies. `test_any_history.py` checks what they hold; these are the edges."""

import re
from datetime import UTC, datetime

import numpy as np
import pytest

from damstream.archive import open_archive
from damstream.archive.frames import page, pages
from damstream.archive.queries import SiteQueries
from damstream.clock import HOUR
from damstream.errors import Fenced, InputError
from damstream.types.readings import Status
from tests.archive.rows import START, Owner, readings
from tests.pages import DOCS


def test_what_the_archive_does_not_know_is_empty(archive, owner):
    owner.commit(readings(("P1", 0, 1.0)))
    one, start = np.zeros(1, np.int32), np.array([START])
    for site in archive.site("nowhere"), owner.writer:
        assert not len(site.find(["P2"], one, start)) and not len(site.after(["P2"], one, start - 1, 5))
        assert not len(site.find([], one[:0], start[:0])) and not len(site.between([]))
        [frame] = pages(site, ["P2"])
        assert frame.is_empty() and frame.schema == page(owner.writer).frame.schema
    nowhere = archive.site("nowhere")
    assert (nowhere.channels(), nowhere.entries(), nowhere.log("audit"), nowhere.count()) == ([], {}, [], 0)


def test_a_page_keeps_to_its_points_and_span_and_does_not_repeat_a_reading_corrected_meanwhile(owner):
    owner.commit(readings(*[(point, hour, 1.0) for point in "ABC" for hour in range(4)]))
    span = ["C", "A"], START + HOUR, START + 3 * HOUR
    first = page(owner.writer, *span, limit=3)
    owner.commit(readings(("A", 2, 5.0, 1)))
    second = page(owner.writer, *span, limit=3, cursor=first.cursor)
    assert (list(first.frame["point"]), list(second.frame["point"]), second.cursor) == (list("ACA"), ["C"], None)
    for cursor in "", "é", "bm90aGluZw", first.cursor[:-3]:
        with pytest.raises(InputError, match="cursor"):
            page(owner.writer, cursor=cursor)


def test_a_page_reads_little_more_than_it_gives_however_unevenly_points_are_read(owner, monkeypatch):
    def counting(*arguments):
        read.append(len(rows := each(*arguments)))
        return rows

    owner.commit(readings(*[(f"P{n}", hour, 1.0) for n in range(40) for hour in range(1000, 1100)]))
    owner.commit(readings(*[("level", hour, 1.0) for hour in range(1100)]))
    read, each = [], SiteQueries._each
    monkeypatch.setattr(SiteQueries, "_each", counting)
    for start in (0, 900, 1000):
        read.clear()
        assert len(page(owner.writer, start=START + start * HOUR, limit=400).frame) == 400 and sum(read) < 1200


def test_the_views_give_times_statuses_and_bands_as_people_read_them(owner, sql):
    scored = readings(("P1", 0, 5.0), raw=4.0, expected=5.5, sd=1.0, model=3)
    owner.commit(scored, readings(("P1", 1, np.nan), status=Status.DRY, note="silted"))
    query = "SELECT raw, value, status, note, lower, upper, predicted, model FROM readings ORDER BY micros"
    assert sql(query) == [
        (4.0, 5.0, "measured", None, pytest.approx(3.54, abs=0.01), pytest.approx(7.46, abs=0.01), None, 3),
        (None, None, "dry", "silted", None, None, None, None),
    ]
    owner.commit(readings(("P2", 0, 1.0), time=-1_500_000))
    assert sql("SELECT site, point FROM points ORDER BY point") == [("dam", "P1"), ("dam", "P2")]
    times = [time for (time,) in sql("SELECT time FROM readings WHERE value > 0 ORDER BY micros")]
    assert [datetime.fromisoformat(str(time)) for time in times] == [
        datetime(1969, 12, 31, 23, 59, 58, 500_000, UTC),
        datetime(2023, 11, 14, 22, 13, 20, tzinfo=UTC),
    ]


def test_the_manuals_query_runs(owner, sql):
    owner.commit(readings(("P1", -1, 1.0), ("P1", 0, 2.0), ("P1", 0, 3.0, 1), ("P2", 0, 4.0)))
    [query] = re.findall(r"```sql\n(.*?)```", (DOCS / "archive.md").read_text(encoding="utf-8"), re.DOTALL)
    assert [row[1] for row in sql(query)] == [3.0]


def everything(archive, site="dam"):
    site = archive.site(site)
    return page(site, revisions=True).frame.rows(), site.entries(), site.log("alarms"), site.last_batch()


def test_a_dump_is_of_one_moment_and_loads_whole_into_either_database(archive, owner, tmp_path, monkeypatch):
    monkeypatch.setattr("damstream.archive.transfer._READINGS", 3)
    monkeypatch.setattr("damstream.archive.transfer._RECORDS", 2)
    owner.commit(
        readings(*[(point, hour, hour / 7) for point in "BADEFGHIJKLMNOPQRS" for hour in range(5)]), put={"model": b"1"}
    )
    owner.commit(readings(("A", 2, 9.0, 1), source="http", note="a typo"), append={"alarms": [b"1", b"2", b"3"]})
    before, dump = everything(archive), owner.writer.dump()
    parts = [next(dump)]
    owner.commit(readings(("B", 9, 1.0)), put={"model": b"2"}, append={"alarms": [b"4"]})
    parts += dump

    with open_archive(tmp_path / "copy.sqlite") as copy:
        copy.load("dam", parts[1:2])  # as if a load had been cut short
        copy.load("dam", parts)
        assert everything(copy) == before
        archive.load("again", copy.site("dam").dump())
        assert everything(archive, "again") == before

    def while_the_owner_works():
        for hour, part in enumerate(parts, 20):
            yield part
            owner.commit(readings(("C", hour, 1.0)))
        later.append(everything(archive))

    later = []
    archive.load("dam", while_the_owner_works())  # an older copy changes nothing, and fences only at its end
    assert [everything(archive)] == later
    with pytest.raises(Fenced):
        owner.write(readings(("B", 10, 1.0)))
    with pytest.raises(InputError, match="cannot be read"):
        archive.load("dam", [parts[0][:-1]])


def test_forgetting_a_site_leaves_nothing_of_it_and_all_of_the_others(archive, owner, sql):
    for each in owner, Owner(archive, "other"):
        each.commit(readings(("P1", 0, 1.0)), put={"model": b"1"}, append={"alarms": [b"1"]})
    other = everything(archive, "other")
    archive.forget("dam")
    assert (everything(archive), everything(archive, "other")) == (([], {}, [], 0), other)
    assert (archive.sites(), sql("SELECT site FROM points")) == (["other"], [("other",)])
    with pytest.raises(Fenced):
        owner.write(readings(("P1", 1, 1.0)))
