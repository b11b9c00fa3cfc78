"""The archive of all sites, on either database."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Self

from damstream.archive import ownership, schema, transfer
from damstream.archive.database import Database
from damstream.archive.queries import SiteQueries
from damstream.archive.reader import SiteArchive
from damstream.archive.writer import Batch, SiteWriter, write


class Archive:
    """Calls block, are safe in any thread, and raise `StoreError` if the database fails."""

    def __init__(self, database: Database, *, create: bool = True, in_store: bool = False) -> None:
        """`in_store` says that the database is the store's, and so that a batch is committed to both or to neither."""
        self._database, self._in_store = database, in_store
        self.address = database.address  # for `open_archive`; may hold a password, so never show it
        self.name = database.name  # safe to show
        try:
            self.identity = schema.prepare(database, create=create)
        except BaseException:
            self.close()
            raise

    def sites(self) -> list[str]:
        """Those that have had a batch."""
        with self._database.transaction() as db:
            return sorted(site for (site,) in db.query("SELECT id FROM archive_sites WHERE batch > 0"))

    def site(self, site: str) -> SiteArchive:
        return SiteArchive(self._database, site)

    def claim(self, site: str, committed: Callable[[], int]) -> SiteWriter:
        """Take a site over, fencing off whoever had it, and take back a batch that never reached the store.

        `committed` returns the site's batch number in the store, and must raise `Fenced` if the caller no longer holds
        the site there. It is called while the site is locked here, so a late claim cannot displace its successor's.
        """
        with self._database.transaction(write=True) as db:
            owned = ownership.take_over(db, site)
            if (in_store := committed()) == owned.follows:
                owned = owned._replace(batch=ownership.take_back(db, owned.site, owned.batch))
            return SiteWriter(self._database, db, site, owned, in_store)

    def write(self, batches: Mapping[SiteWriter, Batch]) -> None:
        """Durably store all of the batches, or none. The store's commit must then take each writer's `batch`."""
        if batches:
            with self._database.transaction(write=True) as db:
                write(db, batches, final=self._in_store)

    def release(self, site: str) -> None:
        """Fence off the site's owner, and make its last batch final. Call it before the store's state is replaced."""
        with self._database.transaction(write=True) as db:
            ownership.release(db, site)

    def load(self, site: str, parts: Iterable[bytes]) -> None:
        """Add what a `dump` has and the archive lacks, and release the site. A load that stops can be repeated."""
        for part in map(transfer.decode, parts):
            # Each write fences off the site's owner, which then stops scoring while it loads its sites again.
            with self.site(site).queries() as queries:
                if not transfer.adds_to(queries, part):
                    continue
            with self._database.transaction(write=True) as db:
                transfer.load(SiteQueries(db, ownership.release(db, site)), part)
        self.release(site)

    def replace_logs(self, site: str, logs: Mapping[str, Sequence[bytes]]) -> None:
        """For a restore or a rebuild, which may find earlier records than the archive has. Releases the site."""
        with self._database.transaction(write=True) as db:
            number = ownership.release(db, site)
            db.execute("DELETE FROM archive_logs WHERE site = ?", number)
            rows = [(number, log, n, each.decode()) for log in logs for n, each in enumerate(logs[log], 1)]
            db.execute_many("INSERT INTO archive_logs VALUES (?, ?, ?, 0, ?)", rows)

    def forget(self, site: str) -> None:
        """Delete all that is kept of a site, and fence off its owner."""
        with self._database.transaction(write=True) as db:
            number = ownership.release(db, site)
            for table in schema.SITE_TABLES:
                db.execute(f"DELETE FROM {table} WHERE site = ?", number)
            db.execute("UPDATE archive_sites SET batch = 0 WHERE site = ?", number)

    def interrupt(self) -> None:
        """Make the calls that wait for the server, on any thread, raise `StoreError`. Later calls connect again."""
        self._database.interrupt()

    def close(self) -> None:
        if not self._in_store:
            self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
