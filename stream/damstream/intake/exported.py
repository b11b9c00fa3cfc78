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
    return set(EXPORT_COLUMNS) <= set(map(fold, sheet.names))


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


def _places(sheet: Sheet) -> list[int]:
    """Of `EXPORT_COLUMNS`, which a person may have moved or spelled in capitals."""
    names = list(map(fold, sheet.names))
    return [names.index(name) for name in EXPORT_COLUMNS]


def _keys(sheet: Sheet) -> pl.DataFrame:
    time, point, _, _, revision = (as_strings(sheet.columns[place]) for place in _places(sheet))
    return pl.DataFrame({"time": time, "point": point, "revision": revision.cast(pl.Float64, strict=False)})


def _emptied(sheet: Sheet, replaced: pl.Series) -> Sheet:
    (time, point, value, status, _), columns = _places(sheet), list(sheet.columns)
    columns[status] = as_strings(columns[status]).replace("daily_mean", "measured")
    counts = ~replaced & columns[status].ne_missing("void")
    for place, column in enumerate(columns[: len(sheet.names)]):
        if place in (value, status):
            columns[place] = pl.select(pl.when(counts).then(column)).to_series()
        elif place not in (time, point):
            columns[place] = column.clear(len(column))
    return sheet._replace(columns=columns)
