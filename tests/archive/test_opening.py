"""Wrong addresses, and databases that are old, new or down."""

import traceback

import pytest

from damstream.archive import open_archive
from damstream.errors import InputError, StoreError
from tests.archive.rows import Owner, readings
from tests.servers import PostgresServer, free_port
from tests.servers.old_sqlite import run_with_sqlite

SECRET = "".join(["s3c", "ret"])  # so that a traceback's lines of source do not hold it


def refusal(kind, address):
    with pytest.raises(kind) as caught:
        open_archive(address)
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


def test_a_reader_makes_no_archive_and_the_identity_lasts(address):
    for _ in range(2):
        with pytest.raises(InputError, match="there is no archive"):
            open_archive(address, create=False)
    with open_archive(address) as made, open_archive(address, create=False) as again:
        assert made.identity == again.identity


def test_a_newer_format_is_refused(address, archive):
    with archive._database.transaction(write=True) as db:
        db.execute("UPDATE archive_about SET format = 99")
    assert "format 99, newer than this damstream's 1; upgrade" in refusal(InputError, address)


def test_a_file_that_cannot_be_an_archive_is_named_and_left_alone(tmp_path):
    (path := tmp_path / "readings.csv").write_text(text := "time,point,value\n" * 100)
    for each in path, tmp_path, path / "archive.sqlite":
        assert str(each) in refusal(InputError, each)
    assert path.read_text() == text


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://dam:{0}@{0}@127.0.0.1:{1}/dam",
        "postgresql://127.0.0.1:{0}/{0}@127.0.0.1:{1}/dam",
        "postgresql://dam:%{0}@127.0.0.1:{1}/dam",
        "postgresql://127.0.0.1:{0}/dam",
        "postgresql://dam:{0}@127.0.0.1:{1}/dam?nonsense=1",
        "postgresql:/dam:{0}@127.0.0.1:{1}/dam",
        "mysql://dam:{0}@127.0.0.1:{1}/dam",
        "host=127.0.0.1 port={1} password={0}",
    ],
)
def test_a_mistyped_address_is_refused_without_being_quoted(address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "postgresql://[USER:PASSWORD@]HOST" in refusal(InputError, address.format(SECRET, free_port()))
    assert not list(tmp_path.iterdir())


def test_postgres_that_is_killed_gives_a_store_error_and_then_has_every_batch(tmp_path):
    # The archive must not take the server's word that commits need not reach the disk.
    settings = {"synchronous_commit": "off", "wal_writer_delay": "10s"}
    with PostgresServer(tmp_path, settings=settings, password=SECRET) as server, open_archive(server.url) as archive:
        assert SECRET not in archive.name
        endings = "x", "?connect_timeout=soon", "?sslmode=maybe"
        for wrong in server.url.replace(SECRET, SECRET + "x"), *(server.url + end for end in endings):
            assert "check the archive's URL" in refusal(InputError, wrong)
        owner, idle = Owner(archive), open_archive(server.url)
        owner.commit(readings(("P1", 0, 1.0)))
        server.kill()
        with pytest.raises(StoreError, match="PostgreSQL"):
            owner.write(readings(("P1", 1, 2.0)))
        assert "Connection refused" in refusal(StoreError, server.url)
        server.start()
        assert not owner.claim().behind
        owner.commit(readings(("P1", 1, 2.0)))
        assert len(owner.in_force("P1")) == 2
        with idle:
            assert idle.sites() == ["dam"]


@pytest.mark.parametrize("version", ["3.24.0", "3.34.0"])
def test_the_archive_works_on_an_old_sqlite(version, tmp_path):
    code = """
from damstream.archive import open_archive
from tests.archive.conftest import run_query
from tests.archive.test_any_history import test_every_way_of_reading_gives_what_was_committed as test
archive = open_archive(sys.argv[1])
test(archive, lambda text: run_query(archive, text), 0)
archive.load("copy", archive.site("dam").dump())
"""
    done = run_with_sqlite(version, code, tmp_path / "archive.sqlite")
    assert done.returncode == 0, done.stderr
