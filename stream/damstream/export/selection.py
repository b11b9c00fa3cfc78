"""What there is to export of a site, and the part of it that was asked for."""

from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from damstream.archive import SiteArchive
from damstream.clock import FOREVER, NEVER, YEAR, read_time, rfc3339
from damstream.errors import InputError
from damstream.intake.spelling import did_you_mean
from damstream.types.site import Site

_FAR = 1000 * YEAR  # from 1970


class Contents(Struct):
    """The reply to GET /sites/SITE/points."""

    timezone: str
    points: list[str]  # the loads too, and those that have readings but have left the site file
    was: dict[str, str]  # the present id, by each earlier one
    latest: str | None  # the time of the last reading

    @classmethod
    def of(cls, site: Site, stored: Iterable[str] = (), latest: int = NEVER) -> "Contents":
        return cls(site.timezone, list(stored), {}, None if latest == NEVER else rfc3339(latest)).with_site_file(site)

    @classmethod
    def of_archive(cls, site: Site, archive: SiteArchive) -> "Contents":
        spans = archive.channels()
        return cls.of(site, (span.id for span in spans), max((span.last for span in spans), default=NEVER))

    def with_site_file(self, site: Site) -> "Contents":
        """The site file may be newer than the one in force, and rename a point that is still stored as it was."""
        was = self.was | site.renamed
        return Contents(site.timezone, sorted({*self.points, *site.index}), was, self.latest)


class Selection(NamedTuple):
    points: list[str] | None  # as they may be stored, sorted; None for all
    start: int
    end: int  # the first time that is not included
    revisions: bool

    def includes(self, time: NDArray[np.int64]) -> NDArray[np.bool_]:
        return (time >= self.start) & (time < self.end)


def select(
    contents: Contents, points: Sequence[str], first: str | None, last: str | None, revisions: bool, prefix: str = ""
) -> Selection:
    """Both ends are included, and a date alone stands for that whole day. `prefix` is that of the options' names."""
    was = contents.was
    for point in points:
        if point not in was and point not in contents.points:
            raise InputError(f"the site has no point or load named {point!r}{did_you_mean(point, contents.points)}")
    wanted = {was.get(point, point) for point in points}
    stored = sorted(wanted.union(earlier for earlier in was if was[earlier] in wanted))
    start = NEVER if first is None else read_time(f"{prefix}from", first, contents.timezone)
    end = FOREVER if last is None else _after(f"{prefix}to", last, contents.timezone)
    if start >= end:
        raise InputError(f"{prefix}from {first} is after {prefix}to {last}")
    # No reading is this far off, and a time at the calendar's edge could not be passed on to a service.
    return Selection(stored or None, NEVER if start < -_FAR else start, FOREVER if end > _FAR else end, revisions)


def _after(name: str, text: str, timezone: str) -> int:
    try:
        next_day = date.fromisoformat(text) + timedelta(days=1)
    except (ValueError, OverflowError):
        return read_time(name, text, timezone) + 1
    return read_time(name, next_day.isoformat(), timezone)
