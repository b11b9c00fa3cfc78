"""A site's readings for people: as polars frames, in the order of time, point and revision, a page at a time."""

import base64
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
import polars as pl

from damstream.archive.queries import SiteQueries, in_force, places_in, ranges
from damstream.archive.reader import SiteArchive
from damstream.archive.schema import READ
from damstream.clock import FOREVER, NEVER
from damstream.errors import InputError
from damstream.types.readings import Status
from damstream.types.revisions import Rows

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
        names, channels = queries.channels()
        asked = set(names if points is None else points)
        chosen = np.array([name in asked for name in names], bool)
        ids, channels = np.array(names, object)[chosen], channels[chosen]

        def to_give(rows: Rows) -> Rows:
            rows["channel"] = places_in(channels["channel"], rows["channel"])
            if not revisions:
                rows = in_force(rows)
                rows = rows.compress(rows["status"] != Status.VOID)
            # A reading that was corrected between two pages is not given a second time as one in force.
            same_point = (ids == after[1])[rows["channel"]] & (rows["revision"] > after[2]) & revisions
            return rows.compress((rows["time"] > after[0]) | (ids > after[1])[rows["channel"]] | same_point)

        found = _earliest(queries, ranges(channels), max(start, after[0]), end - 1, limit + 1, to_give)
        rows = found.take(np.lexsort((found["revision"], found["channel"], found["time"]))[:limit])
        frame = _frame(rows, ids.tolist(), queries.origins(np.unique(rows["origin"])))
    return Page(frame, _encode(frame.select("time", "point", "revision").row(-1)) if len(found) > limit else None)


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


def _earliest(
    queries: SiteQueries, channels: Rows, first: int, last: int, wanted: int, keep: Callable[[Rows], Rows]
) -> Rows:
    """The `wanted` earliest rows that `keep` leaves, and maybe some more, in any order.

    In each round, the channels that have not been read up to `last` share a quota of rows. Once there are enough
    rows, `last` becomes the time of the last one wanted.
    """
    rows, reached = np.empty(0, READ), np.full(len(channels), first - 1)
    while (going := reached < last).any():
        sizes = (channels["last_channel"] - channels["channel"] + 1)[going].astype(np.int64)
        quota = max(wanted - len(rows), wanted // 4)
        more, reached[going] = queries.leading(
            channels[going], reached[going] + 1, last, sizes * (quota // sizes.sum() + 2), READ
        )
        rows = np.concatenate([rows, keep(more)], dtype=READ)
        if len(rows) >= wanted:
            last = int(np.partition(rows["time"], wanted - 1)[wanted - 1])
            rows = rows.compress(rows["time"] <= last)
    return rows


def _frame(rows: Rows, ids: list[str], origins: list[tuple[int, str, str | None]]) -> pl.DataFrame:
    named = pl.DataFrame(origins, {"origin": pl.Int32, "source": pl.String, "note": pl.String}, orient="row")
    return (
        pl.DataFrame({name: np.ascontiguousarray(rows[name]) for name in READ.names or ()}, nan_to_null=True)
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
