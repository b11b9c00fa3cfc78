"""The windows, in the form that the models are fitted on."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dammodels.data import Floats, Indices, Loads, Moments, Panel
from damstream.clock import DAY, NEVER
from damstream.engine.rings import UNFOLDED, UNUSABLE
from damstream.engine.windows import LoadColumns, Windows
from damstream.state import State
from damstream.types.readings import Readings
from damstream.types.site import Site

Spans = Sequence[tuple[int, int]]


class History(NamedTuple):
    """What the models are fitted on. Points are in the order of `Site.points`."""

    loads: Loads
    daily: Panel
    recent: Panel
    swing: Floats


def load_channels(site: Site, retired: Collection[str] = ()) -> dict[str, str]:
    return {load.role: load.id for load in site.loads if load.id not in retired}


def gather(
    site: Site, windows: Windows, first: int, last: int, excluded: Mapping[str, Spans], retired: Collection[str] = ()
) -> History:
    """The usable readings from time `first` to `last`, but for each point's `excluded` spans."""
    columns = LoadColumns.of(load_channels(site, retired), list(site.index))
    loads = windows.loads(columns, first, last)
    daily, recent = [], []
    for channel, point in enumerate(site.points, len(site.loads)):
        spans = excluded.get(point.id, ())
        summaries, times = windows.days(channel)
        # A span that covers any part of a day spoils that day's mean.
        reach = np.where(summaries["seen"] > 1, DAY // 2, 0)
        keep = (summaries["used"] > 0) & (times >= loads.start * DAY) & outside(times, spans, reach)
        # Odd keys mark means of a day, whose loads are the day's means too.
        daily.append((times[keep] * 2 + (reach[keep] > 0), summaries["value"][keep], summaries["used"][keep]))
        raw = windows.raw(channel)
        keep = ~np.isnan(raw["value"]) & (raw["flags"] & (UNUSABLE | UNFOLDED) == 0)
        keep &= (raw["time"] >= loads.start * DAY) & outside(raw["time"], spans, 0)
        recent.append((raw["time"][keep] * 2, raw["value"][keep], np.ones(np.count_nonzero(keep))))

    def panel(series: Sequence[tuple[Indices, Floats, NDArray[np.number]]]) -> Panel:
        keys, values, counts = (np.concatenate(column) for column in zip(*series, strict=True))
        unique, moment = np.unique(keys, return_inverse=True)
        moments = _with_daily_means(windows.moments(columns, unique // 2), unique % 2 == 1, loads)
        start = np.cumsum([0, *(len(keys) for keys, _, _ in series)])
        return Panel(moments, start, moment, values, counts.astype(np.int64))

    swing = windows.swing()[len(site.loads) : len(site.channels)]
    return History(loads, panel(daily), panel(recent), swing)


def history_of(site: Site, readings: Readings) -> History:
    """What the windows would hold after these readings, with none of them screened out."""
    windows = Windows(site, State(list(site.index)))
    entries = windows.entries(readings.in_time_order())[0]
    windows.admit(entries, NEVER)
    windows.fold(entries)
    return gather(site, windows, int(readings.time.min()), int(readings.time.max()), {})


def outside(times: Indices, spans: Spans, reach: Indices | int) -> NDArray[np.bool_]:
    outside = np.ones(len(times), bool)
    for start, end in spans:
        outside &= (times + reach < start) | (times - reach > end)
    return outside


def _with_daily_means(moments: Moments, chosen: NDArray[np.bool_], loads: Loads) -> Moments:
    means = loads.daily[np.floor(moments.time).astype(np.int64) - loads.start]
    known = chosen[:, None] & ~np.isnan(means)
    return Moments(moments.time, np.where(known, means, moments.value), np.where(known, 0.0, moments.age))
