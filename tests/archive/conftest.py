import pytest

from damstream.archive import open_archive
from tests.archive.rows import Owner


@pytest.fixture(params=["sqlite", "postgres"])
def address(request, tmp_path):
    return tmp_path / "archive.sqlite" if request.param == "sqlite" else request.getfixturevalue("postgres_url")


@pytest.fixture
def archive(address):
    with open_archive(address) as archive:
        yield archive


@pytest.fixture
def owner(archive):
    return Owner(archive)


@pytest.fixture
def sql(archive):
    """Runs a query."""

    def query(text, *values):
        with archive._database.transaction(write=True) as db:
            return db.query(text, *values)

    return query


@pytest.fixture
def quick_settling(monkeypatch):
    """A few rows are enough to be moved to the settled table."""
    monkeypatch.setattr("damstream.archive.writer.SETTLE", 4)
