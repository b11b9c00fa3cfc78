"""Where to read from when Redis has no position, as after it was lost."""

from collections.abc import Callable, Iterable

import msgspec

from damstream.archive import Archive
from damstream.service.archiving import INPUT_READ, InputRead
from damstream.worker.position import Position


def archived_positions(
    archive: Archive, prefix: str, partitions: Iterable[int], home: Callable[[str], int | None]
) -> dict[int, Position]:
    """The furthest that the archive has noted for each of these partitions, if it has been written under this prefix.

    From the topics' start, a value that has since been corrected would be in force again, and old commands carried out.
    A partition that is no site's only forwards, and gets a position with no offsets: Kafka's own will do for it.
    """
    wanted = set(partitions)
    sites = archive.sites() if wanted else []
    notes = [noted for site in sites if (noted := _noted(archive, site)) and noted.prefix == prefix]
    found = [(partition, Position()) for partition in wanted - set(map(home, sites)) if notes]
    found += [(each.partition, Position.decode(bytes(each.position))) for each in notes if each.partition in wanted]
    return dict(sorted(found, key=lambda each: (each[1].offset_resets, sum(each[1].offsets.values()))))


def _noted(archive: Archive, site: str) -> InputRead | None:
    stored = archive.site(site).entry(INPUT_READ)
    return msgspec.json.decode(stored, type=InputRead) if stored else None
