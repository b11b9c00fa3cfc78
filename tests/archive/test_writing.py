"""Claims, batches and what a row keeps."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from damstream.archive import Batch, open_archive
from damstream.archive.frames import page
from damstream.errors import Fenced, StoreError
from damstream.store import Write
from damstream.store.sqlite import SqliteStore
from damstream.types.revisions import REVISION, Revisions
from tests.archive.rows import Owner, readings


def test_every_field_comes_back_exactly(owner):
    rows = np.array(
        [
            (0, -(2**52), 0, 0.1 + 0.2, -5e-324, 1.7976931348623157e308, 0, 2047, 1 / 3, np.inf, -1e-300, 2**31 - 1),
            (0, 2**57 + 1, 9, *[np.nan] * 3, 3, 0, *[np.nan] * 3, 0),
        ],
        REVISION,
    )
    owner.commit(Revisions(["P1"], rows, 0, "test"))
    assert str(owner.writer.between(["P1"]).tolist()) == str(rows.tolist())


def test_a_reading_that_waited_gets_its_forecast_once_and_nothing_else_changes(owner):
    def scored(hour, expected):
        return readings(("P1", hour, -1.0), source="timer", expected=expected, flags=2, model=4)

    owner.commit(readings(("P1", 0, 1.0)))
    owner.commit(scored(0, 7.0), readings(("P1", 1, 2.0)), scored(1, 8.0))
    owner.commit(scored(0, 9.0), readings(("P1", 1, 2.0)))
    found = page(owner.writer, revisions=True).frame.select("value", "source", "expected", "flags", "model")
    assert found.rows() == [(1.0, "test", 7.0, 2, 4), (2.0, "test", 8.0, 2, 4)]


def test_a_fenced_owner_writes_nothing_for_any_of_its_sites(archive):
    one, two = Owner(archive, "one"), Owner(archive, "two")
    successor = Owner(archive, "two")
    with pytest.raises(Fenced):
        archive.write({each.writer: Batch([readings(("P1", 0, 1.0))]) for each in (one, two)})
    successor.commit(readings(("P1", 0, 2.0)))
    assert (one.in_force("P1"), two.in_force("P1")) == ([], [("P1", 0, 2.0, 0)])
    with pytest.raises(Fenced):  # what it remembers of the site may be wrong now
        one.write(readings(("P1", 0, 1.0)))


def test_sites_that_share_a_write_keep_their_own_rows_and_are_taken_back_alone(archive):
    one, two = Owner(archive, "one"), Owner(archive, "two")
    archive.write({one.writer: Batch([readings(("P1", 0, 1.0))]), two.writer: Batch([readings(("P1", 0, 2.0))])})
    assert (one.in_force("P1"), archive.sites()) == ([("P1", 0, 1.0, 0)], ["one", "two"])
    one.claim()
    assert (one.in_force("P1"), two.in_force("P1")) == ([], [("P1", 0, 2.0, 0)])


def test_a_stale_owner_that_claims_late_neither_displaces_its_successor_nor_takes_its_batch_back(archive, owner):
    def no_longer_mine():
        raise Fenced("another epoch")

    owner.write(readings(("P1", 0, 1.0)))
    with pytest.raises(Fenced):
        archive.claim("dam", no_longer_mine)
    owner.commit(readings(("P1", 1, 2.0)))
    assert len(owner.in_force("P1")) == 2


def test_a_claim_waits_for_one_that_is_asking_the_store(archive):
    asking, order = threading.Event(), []

    def slow():
        asking.set()
        threading.Event().wait(0.15)
        order.append("first")
        return 0

    Owner(archive)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(archive.claim, "dam", slow)
        asking.wait()
        archive.claim("dam", lambda: order.append("second") or 0)
    assert order == ["first", "second"]
    with pytest.raises(Fenced):
        archive.write({first.result(): Batch()})


def test_nothing_is_deleted_from_an_archive_that_is_further_ahead_than_a_crash_explains(archive, owner):
    for hour in range(3):
        owner.commit(readings(("P1", hour, 1.0)))
    restored = Owner(archive, committed=1)
    assert (restored.writer.ahead, restored.writer.behind, len(owner.in_force("P1"))) == (True, False, 3)
    restored.write(readings(("P1", 3, 1.0)))
    for _ in range(2):  # its own last batch goes, and only that
        assert restored.claim().ahead and len(owner.in_force("P1")) == 3
    restored.commit(readings(("P1", 3, 1.0)))
    assert restored.committed == 4 and not restored.claim().ahead


def test_a_released_site_keeps_its_last_batch_whatever_the_store_says(archive, owner):
    owner.commit(readings(("P1", 0, 1.0)))
    archive.release("dam")
    with pytest.raises(Fenced):
        owner.write(readings(("P1", 1, 1.0)))
    assert Owner(archive, committed=0).writer.ahead and len(owner.in_force("P1")) == 1


def test_an_archive_that_has_lost_batches_says_so_and_goes_on(archive):
    owner = Owner(archive, committed=5)
    assert owner.writer.behind
    owner.write(readings(("P1", 0, 1.0)))
    assert owner.claim().behind and owner.in_force("P1") == []
    owner.commit(readings(("P1", 0, 1.0)))
    assert owner.committed == 6 and not owner.claim().behind


def test_a_rename_can_be_repeated_and_loses_nothing_if_both_ids_have_readings(owner):
    owner.commit(readings(("old", 0, 1.0), *[(f"other{number}", 0, 0.0) for number in range(20)]))
    for _ in range(2):
        owner.commit(renames={"old": "new"})
    assert owner.in_force("old", "new") == [("new", 0, 1.0, 0)]
    owner.commit(readings(("old", -9000, 2.0), ("old", 0, 3.0), ("old", 9000, 4.0)))
    owner.commit(readings(("new", 9000, 4.0), model=1), renames={"old": "new"})
    assert [row[:3] for row in owner.in_force("old", "new")] == [
        *[("old", 0, 3.0), ("new", -9000, 2.0), ("new", 0, 1.0), ("new", 9000, 4.0)]
    ]


def test_ids_and_notes_are_data(archive, sql):
    text = "P'1\"; DROP TABLE archive_sites; -- %s ? :wanted \\ {0} Überlauf 水"
    owner = Owner(archive, text)
    owner.commit(readings((text, 0, 1.0), source=text, note=text + "\0"), put={text: b"\0"}, append={text: [b"{}"]})
    assert owner.in_force(text, "NULL", "\0") == [(text, 0, 1.0, 0)]
    assert (owner.writer.entries(), owner.writer.log(text)) == ({text: b"\0"}, [(1, b"{}")])
    assert sql("SELECT site, point, source, note FROM readings") == [(text, text, text, text + "\ufffd")]


def test_owners_that_start_together_share_one_archive(address):
    start = threading.Barrier(4)

    def work(site):
        start.wait()
        with open_archive(address) as archive:
            owner = Owner(archive, site)
            for hour in range(5):
                owner.commit(readings(("P1", hour, 1.0)))
            return archive.identity, len(owner.in_force("P1"))

    with ThreadPoolExecutor(4) as pool:
        [(_, count)] = set(pool.map(work, "abcd"))
    assert count == 5


def test_in_the_stores_file_a_batch_and_its_commit_are_one_transaction(tmp_path):
    def commit(claim, hour):
        with store.transaction():
            owner.write(readings(("P1", hour, 1.0)))
            store.commit([claim], {"dam": Write({"hour": b"%d" % hour})})

    with SqliteStore(tmp_path) as store:
        owner, claim = Owner(store.archive()), store.claim(0)
        commit(claim, 0)
        with pytest.raises(StoreError):
            commit(claim, 1)  # the claim has been used
        assert store.snapshot("dam") == {"hour": b"0"}
        # A store that is one batch behind has been restored, and so the batch stays.
        assert owner.claim().ahead and owner.in_force("P1") == [("P1", 0, 1.0, 0)]
