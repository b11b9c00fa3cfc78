from functools import partial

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


def run_query(archive, text):
    with archive._database.transaction() as db:
        return db.query(text)


@pytest.fixture
def sql(archive):
    return partial(run_query, archive)
