"""The archive's tables, and the views that people query.

A point's record is quick to read only if its rows lie together, but then a scan of 1,000 points writes to 1,000 pages.
So a row is first added to `archive_recent`, where a group of channels shares its pages, in time order. Once a group
has enough rows there, they move to `archive_settled`, which is in the order of channel and time. No row is in both.
"""

import uuid

import numpy as np

from damstream.archive.database import Connection, Database, Dialect
from damstream.errors import InputError, NoArchive
from damstream.types.readings import Status
from damstream.types.revisions import BAND, REVISION

FORMAT = 1
GROUP = 16  # channels. More would make writing cheaper, and reading one channel's recent rows dearer

# `site`, `channel` and `origin` are numbers from the tables of those.
SETTLED = np.dtype([*REVISION.descr, ("arrived", "i8"), ("origin", "i4"), ("site", "i4")])
RECENT = np.dtype([*SETTLED.descr, ("channel_group", "i4"), ("batch", "i8")])
KEYS = {
    "archive_settled": "site, channel, time, revision",
    "archive_recent": "site, channel_group, time, channel, revision",
}
# What holds a site's data, beside its row in `archive_sites`.
SITE_TABLES = (*KEYS, "archive_channels", "archive_origins", "archive_entries", "archive_logs")

# The widest first, or PostgreSQL pads them. A number that is not known is NaN there, and NULL in SQLite.
_REVISION_COLUMNS = """
    time BIGINT NOT NULL, arrived BIGINT NOT NULL,
    raw FLOAT8, temperature FLOAT8, value FLOAT8, expected FLOAT8, sd FLOAT8, predicted FLOAT8,
    site INTEGER NOT NULL, channel INTEGER NOT NULL, revision INTEGER NOT NULL, model INTEGER NOT NULL,
    origin INTEGER NOT NULL, flags SMALLINT NOT NULL, status SMALLINT NOT NULL"""


def rows_of(table: str, site: object, channel: str) -> str:
    """The condition that picks a channel's rows by the table's key. `site` and `channel` are SQL."""
    group = f" AND {table}.channel_group = {channel} / {GROUP}" if table == "archive_recent" else ""
    return f"{table}.site = {site}{group} AND {table}.channel = {channel}"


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
        # or NULL if that batch is final.
        """CREATE TABLE archive_sites (
            site INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, owner BIGINT NOT NULL, batch BIGINT NOT NULL,
            follows BIGINT)""",
        # `was` is the id before the batch `renamed`.
        f"""CREATE TABLE archive_channels (
            site INTEGER, channel INTEGER, id TEXT NOT NULL, was TEXT, renamed BIGINT,
            PRIMARY KEY (site, channel)) {dialect.clustered}""",
        "CREATE INDEX archive_channels_by_id ON archive_channels (site, id)",
        f"""CREATE TABLE archive_origins (
            site INTEGER, origin INTEGER, source TEXT NOT NULL, note TEXT,
            PRIMARY KEY (site, origin)) {dialect.clustered}""",
        f"""CREATE TABLE archive_settled ({_REVISION_COLUMNS},
            PRIMARY KEY ({KEYS["archive_settled"]})) {dialect.clustered}""",
        f"""CREATE TABLE archive_recent ({_REVISION_COLUMNS}, batch BIGINT NOT NULL, channel_group INTEGER NOT NULL,
            PRIMARY KEY ({KEYS["archive_recent"]})) {dialect.clustered}""",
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
    selects = [
        f"""SELECT s.id AS site, c.id AS point, {dialect.timestamp.format("r.time")} AS time, r.time AS micros,
            r.revision, {known("r.raw")} AS raw, {known("r.temperature")} AS temperature, {known("r.value")} AS value,
            CASE r.status {statuses} END AS status, o.source, {dialect.timestamp.format("r.arrived")} AS arrived,
            o.note, {known("r.expected")} AS expected, {known(f"r.expected - {BAND} * r.sd")} AS lower,
            {known(f"r.expected + {BAND} * r.sd")} AS upper, {known("r.predicted")} AS predicted,
            nullif(r.model, 0) AS model, r.flags
        FROM archive_sites AS s CROSS JOIN archive_channels AS c CROSS JOIN {table} AS r
            LEFT JOIN archive_origins AS o ON o.site = r.site AND o.origin = r.origin
        WHERE c.site = s.site AND {rows_of(table, "c.site", "c.channel").replace(table, "r")}"""
        for table in KEYS
    ]
    in_force = f" AND r.status <> {Status.VOID.value}" + "".join(
        f""" AND NOT EXISTS (SELECT 1 FROM {table} WHERE {rows_of(table, "r.site", "r.channel")}
            AND {table}.time = r.time AND {table}.revision > r.revision)"""
        for table in KEYS
    )
    return [
        "CREATE VIEW reading_revisions AS " + " UNION ALL ".join(selects),
        "CREATE VIEW readings AS " + " UNION ALL ".join(select + in_force for select in selects),
        """CREATE VIEW points AS
            SELECT s.id AS site, c.id AS point FROM archive_sites AS s JOIN archive_channels AS c ON c.site = s.site""",
    ]
