"""The archive's tables, and the views that people query.

With the key (channel, time), a scan of 1,000 points would write to 1,000 pages; with (time, channel), one point's
record would be spread over the whole table. So channels are put in groups, and the key is (group, time, channel).
"""

import uuid

import numpy as np

from damstream.archive.database import Connection, Database, Dialect
from damstream.errors import InputError, NoArchive
from damstream.types.readings import Status
from damstream.types.revisions import BAND, REVISION

FORMAT = 1
GROUP = 16  # channels. More would make writing cheaper, and reading one channel dearer
KEY = "site, channel_group, time, channel, revision"
# A row of `archive_revisions` as it is read, and whole. `channel`, `origin` and `site` are numbers from their tables.
READ = np.dtype([*REVISION.descr, ("arrived", "i8"), ("origin", "i4")])
STORED = np.dtype([*READ.descr, ("site", "i4"), ("channel_group", "i4"), ("batch", "i4")])
# What holds a site's data, beside its row in `archive_sites`.
SITE_TABLES = ("archive_revisions", "archive_channels", "archive_origins", "archive_entries", "archive_logs")


def batch_mark(batch: int) -> int:
    """What a row keeps of its batch's number. The whole of it would cost PostgreSQL eight more bytes a row."""
    return batch % 2**31


def prepare(database: Database, *, create: bool) -> str:
    """Make the tables if there are none, and check their format. Returns the archive's identity."""
    with database.transaction() as db:
        about = _about(db, database.dialect)
    if about is None and create:
        with database.transaction(write=True) as db:
            db.query(database.dialect.lock_schema)
            about = _about(db, database.dialect) or _create(db, database.dialect)
    if about is None:
        raise NoArchive(f"there is no archive in {database.name}")
    found, identity = about
    if found > FORMAT:
        raise InputError(
            f"the archive in {database.name} has format {found}, newer than this damstream's {FORMAT}; "
            "upgrade damstream"
        )
    return identity


def _about(db: Connection, dialect: Dialect) -> tuple[int, str] | None:
    [(made,)] = db.query(dialect.has_archive)
    return db.query("SELECT format, identity FROM archive_about")[0] if made else None


def _create(db: Connection, dialect: Dialect) -> tuple[int, str]:
    for statement in (*_tables(dialect), *_views(dialect)):
        db.execute(statement)
    about = FORMAT, str(uuid.uuid4())
    db.execute("INSERT INTO archive_about VALUES (?, ?)", *about)
    return about


def _tables(dialect: Dialect) -> list[str]:
    return [
        "CREATE TABLE archive_about (format INTEGER NOT NULL, identity TEXT NOT NULL)",
        # `owner` changes with each claim. `follows` is the store's batch number on which the last batch was written,
        # or NULL if that batch is final. `written` says where its rows are, and `previous` is the batch before it.
        f"""CREATE TABLE archive_sites (
            site INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, owner BIGINT NOT NULL DEFAULT 0,
            batch BIGINT NOT NULL DEFAULT 0, follows BIGINT, written {dialect.blob}, previous BIGINT)""",
        # `was` is the id before the batch `renamed`. No row of the channel lies outside `since` to `until`.
        f"""CREATE TABLE archive_channels (
            site INTEGER, channel INTEGER, id TEXT NOT NULL, was TEXT, renamed BIGINT,
            since BIGINT NOT NULL, until BIGINT NOT NULL, PRIMARY KEY (site, channel)) {dialect.clustered}""",
        "CREATE INDEX archive_channels_by_id ON archive_channels (site, id)",
        f"""CREATE TABLE archive_origins (
            site INTEGER, origin INTEGER, source TEXT NOT NULL, note TEXT,
            PRIMARY KEY (site, origin)) {dialect.clustered}""",
        # The widest columns first, or PostgreSQL pads them. A number not known is NaN there, and NULL in SQLite.
        f"""CREATE TABLE archive_revisions (
            time BIGINT NOT NULL, arrived BIGINT NOT NULL,
            raw FLOAT8, temperature FLOAT8, value FLOAT8, expected FLOAT8, sd FLOAT8, predicted FLOAT8,
            site INTEGER NOT NULL, channel_group INTEGER NOT NULL, channel INTEGER NOT NULL, revision INTEGER NOT NULL,
            model INTEGER NOT NULL, origin INTEGER NOT NULL, batch INTEGER NOT NULL,
            flags SMALLINT NOT NULL, status SMALLINT NOT NULL, PRIMARY KEY ({KEY})) {dialect.clustered}""",
        # What a batch replaces or deletes stays until a later one, marked `removed`, in case it is taken back.
        f"""CREATE TABLE archive_entries (
            site INTEGER, key TEXT, batch BIGINT, removed BIGINT, value {dialect.blob} NOT NULL,
            PRIMARY KEY (site, key, batch))""",
        "CREATE INDEX archive_entries_removed ON archive_entries (site, removed) WHERE removed IS NOT NULL",
        """CREATE TABLE archive_logs (
            site INTEGER, log TEXT, number BIGINT, batch BIGINT NOT NULL, record TEXT NOT NULL,
            PRIMARY KEY (site, log, number))""",
    ]


def _views(dialect: Dialect) -> list[str]:
    def known(number: str) -> str:
        return f"nullif({number}, 'NaN')"

    statuses = " ".join(f"WHEN {status.value} THEN '{status.name.lower()}'" for status in Status)
    # CROSS JOIN tells SQLite in which order to read the tables.
    select = f"""SELECT s.id AS site, c.id AS point, {dialect.timestamp.format("r.time")} AS time, r.time AS micros,
            r.revision, {known("r.raw")} AS raw, {known("r.temperature")} AS temperature, {known("r.value")} AS value,
            CASE r.status {statuses} END AS status, o.source, {dialect.timestamp.format("r.arrived")} AS arrived,
            o.note, {known("r.expected")} AS expected, {known(f"r.expected - {BAND} * r.sd")} AS lower,
            {known(f"r.expected + {BAND} * r.sd")} AS upper, {known("r.predicted")} AS predicted,
            nullif(r.model, 0) AS model, r.flags
        FROM archive_sites AS s CROSS JOIN archive_channels AS c CROSS JOIN archive_revisions AS r
            LEFT JOIN archive_origins AS o ON o.site = r.site AND o.origin = r.origin
        WHERE c.site = s.site AND r.site = c.site AND r.channel_group = c.channel / {GROUP} AND r.channel = c.channel"""
    return [
        f"CREATE VIEW reading_revisions AS {select}",
        f"""CREATE VIEW readings AS {select} AND r.status <> {Status.VOID.value} AND NOT EXISTS (
            SELECT 1 FROM archive_revisions AS later WHERE later.site = r.site AND later.channel_group = r.channel_group
            AND later.time = r.time AND later.channel = r.channel AND later.revision > r.revision)""",
        """CREATE VIEW points AS
            SELECT s.id AS site, c.id AS point FROM archive_sites AS s JOIN archive_channels AS c ON c.site = s.site""",
    ]
