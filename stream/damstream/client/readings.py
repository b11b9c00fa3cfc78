"""A running service as the source of an export."""

from collections.abc import Iterator
from io import BytesIO
from urllib.parse import urlencode

import polars as pl

from damstream.client.http import LONGEST_QUERY, HttpClient, site_path
from damstream.clock import FOREVER, NEVER, rfc3339
from damstream.export.selection import Contents, Selection
from damstream.export.sources import ExportSource
from damstream.export.table import NEXT_CURSOR, PAGE_ROWS


def from_service(client: HttpClient, site: str) -> ExportSource:
    def frames(selection: Selection) -> Iterator[pl.DataFrame]:
        query: dict[str, object] = {"format": "parquet", "limit": PAGE_ROWS, "revisions": int(selection.revisions)}
        if selection.start > NEVER:
            query["from"] = rfc3339(selection.start)
        if selection.end < FOREVER:
            query["to"] = rfc3339(selection.end - 1)
        points = [point for point in selection.points or () if point in contents.points]
        if len(urlencode({"point": points}, True)) < LONGEST_QUERY:  # or else they are picked out here
            query["point"] = points
        while True:
            reply = client.run(lambda: client.request("GET", f"{site_path(site)}/readings?{urlencode(query, True)}"))
            frame = pl.read_parquet(BytesIO(reply.body))
            yield frame.filter(pl.col("point").is_in(selection.points)) if selection.points else frame
            if NEXT_CURSOR not in reply.headers:
                return
            query["cursor"] = reply.headers[NEXT_CURSOR]

    contents = client.run(lambda: client.get(f"{site_path(site)}/points", Contents))
    return ExportSource(contents, frames)
