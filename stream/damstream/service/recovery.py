"""Bringing a site back: from a backup, or from its archive."""

import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from damstream import clock
from damstream.alarms.ledger import Alarm
from damstream.archive import Archive, Batch, SiteArchive
from damstream.calibration import needs_recalibration
from damstream.engine import Changes, Engine, Output, outlives_the_store
from damstream.errors import InputError
from damstream.notify import own_alarms
from damstream.notify.restored_cursors import Log, carry_over, changes_in
from damstream.service.archiving import ARCHIVED_LOGS, BATCH, INPUT_READ, batch_number
from damstream.service.backup import Backup, BackupFile, Meter
from damstream.state import DamagedState
from damstream.store import Dump, Store, catalog
from damstream.types.records import AlarmChange, AuditEntry
from damstream.types.revisions import Rows

Entries = Mapping[str, bytes]

_STANDING = "doc/alarm/"
_LEDGER = (_STANDING, "doc/cleared/")
# A state that forgot these would convert the archive's readings twice, or watch a dam that is gone.
_FOLLOW_THE_ARCHIVE = ("doc/recalibration", "doc/decommissioned")


class Request(NamedTuple):
    """Who asks and why, for the audit trail."""

    who: str
    why: str
    resend: int  # how far back sinks that have lost their cursors are sent alarms that have cleared


def is_sound(store: Store, site: str) -> bool:
    """Whether the store has a state of the site, and every part of it can be read."""
    with suppress(DamagedState):
        catalog.decode(site, store.dump(site).config)
        return bool(Engine.restore(store.entries(site), name=site))
    return False


def rebuild(store: Store, archive: Archive, site: str, request: Request, meter: Meter) -> Engine:
    """Make the site's state anew from the archive alone. Nothing is written until that has succeeded."""
    record, now = archive.site(site), clock.wall()
    began_at, kept = record.last_batch(), _kept(record.entries())
    meter.total = record.count()
    try:
        engine = Engine.rebuild(kept.items(), _MeteredReader(record, meter), now, name=site)
    except DamagedState as error:
        raise InputError(f"the archive cannot rebuild {site}: {error.reason}; restore a backup, or upgrade") from error
    out = engine.settle(now)
    out.audit.append(_audit_entry(site, request, "rebuild", "The state was made again from the archive."))

    archive.release(site)
    if record.last_batch() != began_at:
        raise InputError(f"{site} is being scored, and has moved on meanwhile; stop the workers to rebuild it")
    entries = _after(engine.changes(), kept)
    batch = Batch(engine.take_revisions(), put=_kept(entries), delete=list(kept.keys() - entries.keys()))
    entries[BATCH] = _write(archive, site, batch)
    present = store.dump(site, salvage=True)
    if not present.entries or site not in catalog.sites(store):
        catalog.offer(store, engine.site)  # an emptied store has only the workers' files, which may be older
    dump = Dump(store.configs()[site], entries, {}, {})
    _install(store, archive, site, _with_history(site, dump, [_history_in(record), present], out, request))
    return engine


def check_fits(backup: Backup, record: SiteArchive) -> None:
    """Refuse an archive whose readings are under other ids or calibrations than the backup's state knows."""
    if not record.last_batch():
        return
    then, since = (_load(backup.site, _kept(entries)).site for entries in (backup.dump.entries, record.entries()))
    changed = then.index.keys() ^ since.index.keys() or [
        channel.id for channel in since.channels if needs_recalibration(then.channels[then.index[channel.id]], channel)
    ]
    if changed:
        raise InputError(
            f"{min(changed)} has been added, renamed or recalibrated, so this backup's state does not fit the archive. "
            "To keep all that came later, run `damstream rebuild`; to give it up, add --discard-newer"
        )


def restore(
    store: Store, archive: Archive, file: BackupFile, request: Request, meter: Meter, *, discard_newer: bool
) -> bool:
    """Returns whether the archive may have readings that the backup's state has not seen, and that it is rewound to."""
    site, dump = file.backup.site, file.backup.dump
    record = archive.site(site)
    input_read = record.entry(INPUT_READ)
    if discard_newer:
        archive.forget(site)
    later, later_history = record.entries(), _history_in(record)
    archive.load(site, file.archive_parts(meter))
    ahead = bool(later) or record.last_batch() > batch_number(site, dump.entries)

    # A place in the Kafka of the backup's day may be no place in this one.
    entries, out = dict(dump.entries), Output()
    if record.entry(INPUT_READ) != input_read:
        batch = Batch(put={INPUT_READ: input_read}) if input_read else Batch(delete=[INPUT_READ])
        entries[BATCH] = _write(archive, site, batch)
    if ahead:
        entries, out.alarms = _brought_forward(site, entries, later, record.entries())
        entries[BATCH] = b"0"  # behind the archive, so that the site's next owner rewinds it
    dump = dump._replace(entries=entries)
    if later:
        detail = f"The state went back to the backup of {clock.rfc3339(file.backup.time)}. Later readings were kept."
        out.audit.append(_audit_entry(site, request, "restore", detail))
        dump = _with_history(site, dump, [dump, later_history, store.dump(site, salvage=True)], out, request)
    _install(store, archive, site, dump)
    return ahead


def _brought_forward(
    site: str, entries: Entries, later: Entries, archived: Entries
) -> tuple[dict[str, bytes], list[AlarmChange]]:
    """A backup's entries, with each alarm as far on as people have been told of it, or its `seq` would go back.

    The rewind then ends or raises what the readings call for. Also gives the records that clear alarms which lose out.
    """
    alarms = [
        (key, data, msgspec.json.decode(data, type=Alarm))
        for source in (entries, later)
        for key, data in source.items()
        if key.startswith(_LEDGER)
    ]
    alarms.sort(key=lambda each: (each[2].number, each[2].latest.seq))
    furthest = {(alarm.rule, alarm.subject): (key, data, alarm) for key, data, alarm in alarms}
    merged = {key: data for key, data in entries.items() if not key.startswith((_STANDING, *_FOLLOW_THE_ARCHIVE))}
    merged |= {key: data for key, data, _ in furthest.values()}
    merged |= {key: data for key, data in archived.items() if key.startswith(_FOLLOW_THE_ARCHIVE)}
    kept, message = {alarm.latest.id for *_, alarm in furthest.values()}, "The site was restored from a backup."
    lost = {alarm.latest.id: alarm.latest for *_, alarm in alarms if alarm.latest.id not in kept}
    ended = [own_alarms.following(change, "cleared", message) for change in lost.values() if change.state != "cleared"]
    return _after(_load(site, merged).changes(), merged), ended


def _with_history(site: str, dump: Dump, sources: Sequence[Dump], out: Output, request: Request) -> Dump:
    """With every alarm change and audit entry of the sources, and `out`'s. The last source is the store's own."""
    logs = {log: records for source in sources for log, records in source.logs.items() if records}
    for log in ARCHIVED_LOGS:
        logs[log] = _merged([source.logs[log] for source in sources])
    told = {(change.id, change.seq) for _, change in changes_in(logs["alarms"])}
    cursors = carry_over(site, logs["alarms"], sources[::-1], clock.wall() - request.resend)
    for log, new in ("alarms", [each for each in out.alarms if (each.id, each.seq) not in told]), ("audit", out.audit):
        logs[log] = _extended(logs[log], map(msgspec.json.encode, new))
    return dump._replace(logs=logs, cursors=cursors)


def _merged(logs: Sequence[Log]) -> Log:
    """Each record once. The last log keeps its numbers, which readers may have noted, if it goes back as far as any."""
    first = next((log for log in logs if log), [])
    merged = logs[-1] if first and any(record == first[0][1] for _, record in logs[-1]) else first
    for log in logs:
        known = {record for _, record in merged}
        merged = _extended(merged, (record for _, record in log if record not in known))
    return merged


def _extended(log: Log, records: Iterable[bytes]) -> Log:
    return [*log, *enumerate(records, log[-1][0] + 1 if log else 1)]


def _install(store: Store, archive: Archive, site: str, dump: Dump) -> None:
    history = {log: dump.logs[log] for log in ARCHIVED_LOGS}
    with store.transaction():
        archive.replace_logs(site, {log: [record for _, record in records] for log, records in history.items()})
        # Workers publish forecasts and the like on Kafka, and would never read or trim them.
        store.load(site, dump if store.holds_archive else dump._replace(logs=history))
    archive.release(site)  # a worker that has come in between must not have its batch taken back


def _write(archive: Archive, site: str, batch: Batch) -> bytes:
    """Returns the batch's number, as the state has it."""
    writer = archive.claim(site, archive.site(site).last_batch)
    archive.write({writer: batch})
    archive.release(site)
    return b"%d" % writer.batch


def _history_in(record: SiteArchive) -> Dump:
    return Dump(b"", {}, {log: record.log(log) for log in ARCHIVED_LOGS}, {})


def _kept(entries: Entries) -> dict[str, bytes]:
    return {key: data for key, data in entries.items() if outlives_the_store(key)}


def _load(site: str, entries: Entries) -> Engine:
    return Engine.restore(entries.items(), name=site, whole=False)


def _after(changes: Changes, entries: Entries) -> dict[str, bytes]:
    deleted = set(changes.delete)
    return {key: data for key, data in entries.items() if key not in deleted} | changes.put


def _audit_entry(site: str, request: Request, action: str, detail: str) -> AuditEntry:
    time = clock.rfc3339(clock.wall())
    return AuditEntry(site, uuid.uuid4().hex, time, request.who, request.why, action, None, None, detail)


class _MeteredReader:
    """An `ArchiveReader` that counts the readings which a rewind has been given."""

    def __init__(self, record: SiteArchive, meter: Meter) -> None:
        self.find, self._record, self._meter = record.find, record, meter

    def after(self, channels: Sequence[str], channel: NDArray[np.int32], time: NDArray[np.int64], most: int) -> Rows:
        rows = self._record.after(channels, channel, time, most)
        self._meter.done += len(rows)
        return rows
