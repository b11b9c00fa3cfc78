"""Where to read from when Redis has no position, as after it was lost."""

from collections.abc import Callable, Iterable

import msgspec

from damstream.archive import Archive
from damstream.service.archiving import INPUT_READ, InputRead
from damstream.worker.position import Position


def archived_positions(
    archive: Archive, prefix: str, partitions: Iterable[int], home: Callable[[str], int | None]
) -> dict[int, Position]:
    """The furthest that the archive has noted for each of these partitions, if any.

    From the topics' start, a value that has since been corrected would be in force again, and old commands carried out.
    """
    found, wanted = [], set(partitions)
    for site in archive.sites() if wanted else ():
        if home(site) in wanted and (stored := archive.site(site).entries().get(INPUT_READ)):
            noted = msgspec.json.decode(stored, type=InputRead)
            if (noted.prefix, noted.partition) == (prefix, home(site)):
                found.append((noted.partition, Position.decode(bytes(noted.position))))
    return dict(sorted(found, key=lambda each: (each[1].offset_resets, sum(each[1].offsets.values()))))
