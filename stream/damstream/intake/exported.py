"""Reading back what `damstream export` wrote."""

from collections.abc import Sequence

import polars as pl

from damstream.intake.cells import as_strings
from damstream.intake.channel_map import ChannelMap
from damstream.intake.sheets import Sheet
from damstream.intake.spelling import fold
from damstream.types.readings import EXPORT_COLUMNS
from damstream.types.site import Site


def is_export(sheet: Sheet) -> bool:
    """Its values are in their points' own units, and so must not be calibrated again."""
    return tuple(sheet.names[: len(EXPORT_COLUMNS)]) == EXPORT_COLUMNS


def exported_tags(site: Site, channel_map: ChannelMap, names: Sequence[str]) -> list[int]:
    """The tags for an export's ids. A value that was never calibrated is raw, so that it can be calibrated later."""
    final, feeds = channel_map.calibrated[site.id], [feed for channel in site.channels for feed in channel.feeds]
    shared = {fold(feed.channel) for feed in feeds if feed.channel}
    raw = {
        final[channel.id]: channel_map.tags[site.id][channel.id]
        for channel in site.channels
        if fold(channel.id) not in shared
        and all((feed.channel, feed.device, feed.calibration) == (None, None, None) for feed in channel.feeds)
    }
    # In CSV, an id that a spreadsheet would run as a formula has an apostrophe before it.
    tags = (final[name] or final[name.removeprefix("'")] for name in names)
    return [raw.get(tag, tag) for tag in tags]


def in_force_only(sheets: Sequence[Sheet]) -> list[Sheet]:
    """A file's sheets, with an export's cells emptied but for the readings in force. Every row keeps its line."""
    keys = [_keys(sheet) for sheet in sheets if is_export(sheet)]
    if not keys:
        return list(sheets)
    # A reading's next revision may be on the next sheet.
    revision = pl.col("revision")
    replaced = pl.concat(keys).select(revision < revision.max().over("time", "point")).to_series().fill_null(False)
    result = []
    for sheet in sheets:
        if is_export(sheet):
            height = len(sheet.columns[0])
            sheet, replaced = _emptied(sheet, replaced[:height]), replaced[height:]
        result.append(sheet)
    return result


def _keys(sheet: Sheet) -> pl.DataFrame:
    time, point, _, _, revision = sheet.columns[: len(EXPORT_COLUMNS)]
    number = as_strings(revision).cast(pl.Float64, strict=False)
    return pl.DataFrame({"time": as_strings(time), "point": as_strings(point), "revision": number})


def _emptied(sheet: Sheet, replaced: pl.Series) -> Sheet:
    time, point, value, status = sheet.columns[:4]
    status = as_strings(status).replace("daily_mean", "measured")
    counts = ~replaced & status.ne_missing("void")
    value, status = (pl.select(pl.when(counts).then(column)).to_series() for column in (value, status))
    unread = [column.clear(len(column)) for column in sheet.columns[4 : len(sheet.names)]]
    return sheet._replace(columns=[time, point, value, status, *unread, *sheet.columns[len(sheet.names) :]])
