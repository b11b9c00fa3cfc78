"""Revisions to write, and an owner that writes them as a host does."""

import numpy as np

from damstream.archive import Batch
from damstream.clock import HOUR
from damstream.types.revisions import REVISION, Revisions

START = 1_700_000_000_000_000


def revisions(channels, *rows, source="test", note=None, **fields):
    """Each row is (channel id, hour, value), or with a revision number after those."""
    made = np.zeros(len(rows), REVISION)
    for name in ("temperature", "expected", "sd", "predicted"):
        made[name] = np.nan
    made["channel"] = [channels.index(row[0]) for row in rows]
    made["time"] = [START + row[1] * HOUR for row in rows]
    made["raw"] = made["value"] = [row[2] for row in rows]
    made["revision"] = [row[3] if len(row) > 3 else 0 for row in rows]
    for name, value in fields.items():
        made[name] = value
    return Revisions(channels, made, START + 1, source, note)


def readings(*rows, **fields):
    return revisions(sorted({row[0] for row in rows}), *rows, **fields)


def listed(channels, rows):
    """The reverse of `revisions`."""
    fields = rows[["channel", "time", "value", "revision"]].tolist()
    return [(channels[channel], (time - START) // HOUR, value, number) for channel, time, value, number in fields]


class Owner:
    """`committed` stands for the site's batch number in the store."""

    def __init__(self, archive, site="dam", committed=0):
        self.archive, self.site, self.committed = archive, site, committed
        self.claim()

    def claim(self):
        self.writer = self.archive.claim(self.site, lambda: self.committed)
        return self.writer

    def write(self, *revisions, **parts):
        """Write to the archive alone, as an owner does that crashes before its commit to the store."""
        self.archive.write({self.writer: Batch(revisions, **parts)})

    def commit(self, *revisions, **parts):
        self.write(*revisions, **parts)
        self.committed = self.writer.batch

    def in_force(self, *channels):
        return listed(channels, self.archive.site(self.site).between(channels))
