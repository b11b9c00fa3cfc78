"""Who may write a site, and what becomes of a batch that its writer never committed to the store."""

import secrets
from typing import NamedTuple

from damstream.archive.database import Connection


class Ownership(NamedTuple):
    """A row of `archive_sites`."""

    site: int
    owner: int
    batch: int
    follows: int | None


def take_over(db: Connection, site: str) -> Ownership:
    """Fence off the site's owner, and lock the site until the transaction ends. A new site gets its row."""
    owner = secrets.randbits(63)  # not a count, which would start again if the database were restored
    while not db.execute("UPDATE archive_sites SET owner = ? WHERE id = ?", owner, site):
        # Another process may take the same number for another site. `WHERE 1 = 1` is for SQLite's parser.
        db.execute(
            """INSERT INTO archive_sites SELECT coalesce(max(site), 0) + 1, ?, 0, 0, NULL FROM archive_sites
            WHERE 1 = 1 ON CONFLICT DO NOTHING""",
            site,
        )
    return Ownership(*db.query("SELECT site, owner, batch, follows FROM archive_sites WHERE id = ?", site)[0])


def release(db: Connection, site: str) -> int:
    """Leave the site with no owner, and with its last batch final. Returns its number."""
    number = take_over(db, site).site
    db.execute("UPDATE archive_sites SET follows = NULL WHERE site = ?", number)
    return number


def take_back(db: Connection, site: int, batch: int) -> None:
    """Undo the last batch. A forecast that it filled in stays, since that had been published."""
    for table in ("archive_recent", "archive_entries", "archive_logs"):
        db.execute(f"DELETE FROM {table} WHERE site = ? AND batch = ?", site, batch)
    db.execute("UPDATE archive_entries SET removed = NULL WHERE site = ? AND removed = ?", site, batch)
    db.execute("UPDATE archive_channels SET id = was, renamed = NULL WHERE site = ? AND renamed = ?", site, batch)
    db.execute("UPDATE archive_sites SET batch = batch - 1, follows = NULL WHERE site = ?", site)
