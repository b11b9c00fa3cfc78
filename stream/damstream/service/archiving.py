"""A lease's writing of the archive: claiming each site there, and what a commit adds to it.

Each write of a site is a numbered batch, and the commit to the store that follows it stores that number with the state.
So the next owner can tell a batch whose commit never came, and has it taken back before the input is read again.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import msgspec

from damstream.archive import Archive, Batch, SiteWriter
from damstream.engine import Changes, Engine, outlives_the_store
from damstream.service.health import Health
from damstream.service.transaction import Transaction
from damstream.state import DamagedState, decoding
from damstream.store import Claim, Fenced, Store, StoreError

BATCH = "batch"  # the key of the batch number, among a site's entries; `State` passes over it
INPUT_READ = "position"  # the key of an `InputRead`, among the entries that the archive keeps
ARCHIVED_LOGS = ("alarms", "audit")
_INPUT_NOTED_EVERY = 10  # seconds


class ArchiveUnavailable(StoreError):
    """It is the archive that has failed, and the store may still work."""


@contextmanager
def _blaming_the_archive() -> Iterator[None]:
    try:
        yield
    except Fenced:
        raise
    except StoreError as error:
        raise ArchiveUnavailable(error) from error


class InputRead(msgspec.Struct):
    """How far the site's partition had been read. What follows can be read again and changes nothing twice."""

    prefix: str
    partition: int
    position: msgspec.Raw


def batch_number(site: str, entries: Mapping[str, bytes]) -> int:
    """The last batch of the archive that a site's stored entries know."""
    with decoding(site, f"the entry {BATCH}"):
        return int(entries.get(BATCH, 0))


class Archiving:
    """Its methods block, and run on the engine thread. `claim_of` gives the store's claim on a site's partition."""

    def __init__(self, archive: Archive, store: Store, claim_of: Callable[[str], Claim], health: Health) -> None:
        self._archive, self._store, self._claim_of, self._health = archive, store, claim_of, health
        self.writers: dict[str, SiteWriter] = {}
        self._out_of_step: set[str] = set()  # sites whose next batch must replace all the entries that are kept
        self._input_noted: dict[str, float] = {}  # by site, on the monotonic clock

    def claim(self, site: str) -> SiteWriter:
        """Raises `DamagedState` if the store has lost the site: a new engine would write over what can rebuild it."""
        entries: dict[str, bytes] = {}

        def committed() -> int:
            entries.update(self._store.snapshot(site, ()))
            if self._store.latest_claim((claim := self._claim_of(site)).partition).epoch != claim.epoch:
                raise Fenced(f"partition {claim.partition} is no longer held under epoch {claim.epoch}")
            return batch_number(site, entries)

        with _blaming_the_archive():
            writer = self._archive.claim(site, committed)
        if writer.ahead and not entries:
            reason = f"it has gone from the store, while the archive {self._archive.name} has its record"
            raise DamagedState(site, reason, "run `damstream rebuild`")
        if writer.behind:
            message = (
                f"The archive {self._archive.name} has lost the latest readings of {site}, or is an earlier copy. "
                "Restore a backup, or send those readings again"
            )
            self._health.warn("archive_lost", message, site)
        if writer.ahead or writer.behind or not writer.batch:
            self._out_of_step.add(site)
        self.writers[site] = writer
        return writer

    def batch(
        self, engine: Engine, changes: Changes, logs: Mapping[str, Sequence[bytes]], transaction: Transaction
    ) -> Batch | None:
        """A site's part of the commit, if it has one. `changes` and `logs` are what the store is to get."""
        site, renames = engine.site.id, engine.take_renames()
        put = {key: value for key, value in changes.put.items() if outlives_the_store(key)}
        append = {log: logs[log] for log in ARCHIVED_LOGS if log in logs}
        batch = Batch(engine.take_revisions(), renames, put, list(filter(outlives_the_store, changes.delete)), append)
        if site in self._out_of_step:
            self._out_of_step.remove(site)
            batch = self._in_full(site, batch)
        elif batch.empty:
            return None
        return batch._replace(put={**batch.put, **self._input_read(site, batch, transaction)})

    def write(self, batches: Mapping[SiteWriter, Batch]) -> None:
        with _blaming_the_archive():
            self._archive.write(batches)

    def _in_full(self, site: str, batch: Batch) -> Batch:
        """With every entry that is kept, and with the logs' past if the archive has none."""
        writer, stored = self.writers[site], self._store.snapshot(site, ())
        put = {key: value for key, value in stored.items() if outlives_the_store(key) and key not in batch.delete}
        put.update(batch.put)
        append = {}
        for log in ARCHIVED_LOGS:
            past = [] if writer.log_end(log) else [record for _, record in self._store.read_log(site, log)]
            append[log] = [*past, *batch.append.get(log, ())]
        delete = [key for key in writer.entries() if key not in put and key != INPUT_READ]
        return batch._replace(put=put, delete=delete, append=append)

    def _input_read(self, site: str, batch: Batch, transaction: Transaction) -> dict[str, bytes]:
        """A plain reading may be read twice, so this is needed at once only after a revision or a command."""
        partition, now = self._claim_of(site).partition, time.monotonic()
        if not (position := transaction.positions.get(partition)):
            return {}
        revised = any(each.rows["revision"].any() for each in batch.revisions) or site in dict(transaction.answers)
        if not revised and site in self._input_noted and now - self._input_noted[site] < _INPUT_NOTED_EVERY:
            return {}
        self._input_noted[site] = now
        return {INPUT_READ: msgspec.json.encode(InputRead(self._store.prefix, partition, msgspec.Raw(position)))}
