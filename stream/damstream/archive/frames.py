"""A site's readings for people: as polars frames, in the order of time, point and revision, a page at a time."""

import base64
from collections.abc import Iterator, Sequence
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from damstream.archive.queries import SiteQueries, in_force, places_in
from damstream.archive.reader import SiteArchive
from damstream.archive.schema import SETTLED
from damstream.clock import FOREVER, NEVER
from damstream.errors import InputError
from damstream.types.readings import Status
from damstream.types.revisions import Rows

_ROW = np.dtype([field for field in SETTLED.descr if field[0] != "site"])
_COLUMNS = "time point revision raw temperature value status source arrived note expected sd predicted model flags"
# The time, point and revision of the last row given.
_Cursor = tuple[Annotated[int, msgspec.Meta(ge=NEVER, le=FOREVER)], str, Annotated[int, msgspec.Meta(ge=0, lt=2**31)]]


class Page(NamedTuple):
    """Times are microseconds, `status` is a `Status`, and a number that is not known is null."""

    frame: pl.DataFrame
    cursor: str | None  # for the next page, if there is one


def page(
    archive: SiteArchive,
    points: Sequence[str] | None = None,
    start: int = NEVER,
    end: int = FOREVER,
    *,
    revisions: bool = False,
    cursor: str | None = None,
    limit: int = 10_000,
) -> Page:
    """Up to `limit` readings from `start` until before `end`: those in force and not voided, or all `revisions`."""
    after = _decode(cursor) if cursor is not None else (NEVER, "", 0)
    with archive.queries() as queries:
        known = queries.channel_numbers()
        ids = np.array(sorted(known.keys() if points is None else known.keys() & set(points)), object)
        numbers = np.array([known[each] for each in ids], np.int32)
        parts, count = [np.empty(0, _ROW)], 0
        for rows in _stretches(queries, numbers, max(start, after[0]), end - 1, limit + 1):
            rows["channel"] = places_in(numbers, rows["channel"])
            if not revisions:
                rows = in_force(rows)
                rows = rows.compress(rows["status"] != Status.VOID)
            # A reading that was corrected between two pages is not given a second time as one in force.
            same_point = (ids == after[1])[rows["channel"]] & (rows["revision"] > after[2]) & revisions
            parts.append(rows.compress((rows["time"] > after[0]) | (ids > after[1])[rows["channel"]] | same_point))
            if (count := count + len(parts[-1])) > limit:
                break
        rows = np.concatenate(parts)
        rows = rows.take(np.lexsort((rows["revision"], rows["channel"], rows["time"]))[:limit])
        frame = _frame(rows, ids.tolist(), queries.origins(np.unique(rows["origin"])))
    return Page(frame, _encode(frame.select("time", "point", "revision").row(-1)) if count > limit else None)


def pages(
    archive: SiteArchive,
    points: Sequence[str] | None = None,
    start: int = NEVER,
    end: int = FOREVER,
    *,
    revisions: bool = False,
    limit: int = 200_000,
) -> Iterator[pl.DataFrame]:
    """The frame of every `page`; there is at least one. Each is of its own moment."""
    cursor = None
    while True:
        frame, cursor = page(archive, points, start, end, revisions=revisions, cursor=cursor, limit=limit)
        yield frame
        if cursor is None:
            return


def _stretches(queries: SiteQueries, numbers: NDArray[np.int32], first: int, last: int, wanted: int) -> Iterator[Rows]:
    """All revisions of these channels, one stretch of time after another, so that few more than `wanted` are read.

    A stretch ends where the busiest channel has given its share. If the others give less, the share grows.
    """
    even = share = wanted // max(len(numbers), 1) + 2
    missing = wanted
    while first <= last and len(numbers):
        until = int(queries.horizon(numbers, first, last, share).min())
        if share > even and queries.count(numbers, first, until) > 2 * wanted:  # the others have become busy
            share = max(even, share // 4)
            continue
        rows = queries.revisions(numbers, first, until, _ROW)
        yield rows
        # The caller drops replaced revisions, so it may go on after `wanted`.
        first, missing = until + 1, max(missing - len(rows), wanted // 8)
        share = min(4 * share, share * missing // max(len(rows), 1) + 2)


def _frame(rows: Rows, ids: list[str], origins: list[tuple[int, str, str | None]]) -> pl.DataFrame:
    named = pl.DataFrame(origins, {"origin": pl.Int32, "source": pl.String, "note": pl.String}, orient="row")
    return (
        pl.DataFrame({name: np.ascontiguousarray(rows[name]) for name in _ROW.names or ()}, nan_to_null=True)
        .with_columns(pl.Series("point", ids, pl.String).gather(rows["channel"]), pl.col("model").replace(0, None))
        .join(named, "origin", "left", maintain_order="left")
        .select(_COLUMNS.split())
    )


def _encode(cursor: tuple) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(cursor)).decode().rstrip("=")


def _decode(cursor: str) -> tuple[int, str, int]:
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(cursor + "=="), type=_Cursor)
    except ValueError:
        raise InputError("the cursor is not one that an earlier page gave") from None
