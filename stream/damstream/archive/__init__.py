"""Every revision of every reading, as rows in SQLite or PostgreSQL. See docs/archive.md."""

import re
from pathlib import Path

from damstream.archive.base import Archive
from damstream.archive.reader import ChannelSpan, SiteArchive
from damstream.archive.sqlite import SqliteDatabase
from damstream.archive.writer import Batch, SiteWriter
from damstream.errors import InputError

__all__ = ["Archive", "Batch", "ChannelSpan", "SiteArchive", "SiteWriter", "open_archive"]


def open_archive(address: str | Path, *, create: bool = True) -> Archive:
    """Open a PostgreSQL URL or a SQLite file. Without `create`, it raises `NoArchive` if none is there."""
    if str(address).startswith(("postgresql://", "postgres://")):
        from damstream.archive.postgres import PostgresDatabase

        return Archive(PostgresDatabase(str(address)), create=create)
    # Otherwise a mistyped URL would become a file, with the password in its name.
    if isinstance(address, str) and re.search(r"^\w{2,}:|://|\b(host|dbname|password)\s*=", address):
        raise InputError("the archive must be postgresql://[USER:PASSWORD@]HOST[:PORT]/DATABASE, or a file's path")
    return Archive(SqliteDatabase(Path(address), create=create), create=create)
