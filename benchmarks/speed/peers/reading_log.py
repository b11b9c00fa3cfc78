"""Keeping every reading in SQLite, as a user of a stream engine would: rows in a list, and one insert for a batch."""

import sqlite3
from pathlib import Path

BATCH_READINGS = 20_000  # as many as damstream takes at once from this backlog


class ReadingLog:
    """Its key and its durability are those of damstream's archive. The archive has five more columns."""

    def __init__(self, folder):
        self.rows = []
        self.db = sqlite3.connect(Path(folder, "readings.sqlite"), check_same_thread=False)
        self.db.executescript(
            """PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL;
            CREATE TABLE IF NOT EXISTS readings (
                site TEXT, point INTEGER, time INTEGER, revision INTEGER, value REAL,
                expected REAL, sd REAL, predicted REAL, model INTEGER, flags INTEGER,
                PRIMARY KEY (site, point, time, revision)) WITHOUT ROWID"""
        )

    def write(self):
        with self.db:
            self.db.executemany("INSERT OR IGNORE INTO readings VALUES (?, ?, ?, 0, ?, ?, ?, ?, 1, ?)", self.rows)
        self.rows.clear()

    def write_if_full(self):
        if len(self.rows) >= BATCH_READINGS:
            self.write()

    def count(self):
        return self.db.execute("SELECT count(*) FROM readings").fetchone()[0]
