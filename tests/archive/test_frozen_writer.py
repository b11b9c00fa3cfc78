"""A worker that freezes while it holds a site's row in PostgreSQL."""

from contextlib import closing

import psycopg
import pytest

from damstream.archive import open_archive, postgres
from damstream.errors import StoreError


def test_a_writer_that_froze_in_the_middle_of_a_statement_loses_its_site(postgres_url, monkeypatch):
    monkeypatch.setattr(postgres, "_SETTINGS", postgres._SETTINGS.replace("'30s'", "'300ms'"))
    frozen, reader = (psycopg.connect(postgres_url, autocommit=True) for _ in range(2))
    with open_archive(postgres_url) as archive, closing(frozen), closing(reader):
        archive.claim("dam", lambda: 0)
        reader.execute("BEGIN; SELECT * FROM archive_sites")
        frozen.execute("BEGIN; UPDATE archive_sites SET batch = 1")
        frozen.pgconn.exec_(b"COPY archive_revisions FROM STDIN")
        with pytest.raises(StoreError, match="lock timeout"):
            archive.claim("dam", lambda: 0)
        assert not archive.claim("dam", lambda: 0).ahead
        assert reader.execute("SELECT batch FROM archive_sites").fetchall() == [(0,)]
