"""Who may write a site, and what becomes of a batch that its writer never committed to the store."""

import secrets
from typing import NamedTuple

import numpy as np

from damstream.archive.database import Connection
from damstream.archive.schema import batch_mark
from damstream.types.revisions import Rows

_WRITTEN = np.dtype([("channel_group", "<i4"), ("first", "<i8"), ("last", "<i8")])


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
            """INSERT INTO archive_sites (site, id) SELECT coalesce(max(site), 0) + 1, ? FROM archive_sites
            WHERE 1 = 1 ON CONFLICT DO NOTHING""",
            site,
        )
    return Ownership(*db.query("SELECT site, owner, batch, follows FROM archive_sites WHERE id = ?", site)[0])


def release(db: Connection, site: str) -> int:
    """Leave the site with no owner, and with its last batch final. Returns its number."""
    number = take_over(db, site).site
    db.execute("UPDATE archive_sites SET follows = NULL WHERE site = ?", number)
    return number


def written(rows: Rows) -> bytes:
    """The span of each group in a batch's rows, which are in the order of the key. It lets `take_back` find them."""
    groups, starts, counts = np.unique(rows["channel_group"], return_index=True, return_counts=True)
    spans = np.empty(len(groups), _WRITTEN)
    spans["channel_group"], spans["first"], spans["last"] = (
        groups,
        rows["time"][starts],
        rows["time"][starts + counts - 1],
    )
    return spans.tobytes()


def take_back(db: Connection, site: int, batch: int) -> int:
    """Undo the last batch, and return the one before. A forecast that it filled in was published, and so stays."""
    [(spans, previous)] = db.query("SELECT written, previous FROM archive_sites WHERE site = ?", site)
    db.execute_many(
        "DELETE FROM archive_revisions WHERE site = ? AND batch = ? AND channel_group = ? AND time BETWEEN ? AND ?",
        [(site, batch_mark(batch), *span) for span in np.frombuffer(spans, _WRITTEN).tolist()],
    )
    for table in ("archive_entries", "archive_logs"):
        db.execute(f"DELETE FROM {table} WHERE site = ? AND batch = ?", site, batch)
    db.execute("UPDATE archive_entries SET removed = NULL WHERE site = ? AND removed = ?", site, batch)
    db.execute("UPDATE archive_channels SET id = was, renamed = NULL WHERE site = ? AND renamed = ?", site, batch)
    db.execute("UPDATE archive_sites SET batch = previous, follows = NULL WHERE site = ?", site)
    return previous
