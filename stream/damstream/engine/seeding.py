"""Starting the archive of a site from release 0.1.0, which kept only the windows."""

import numpy as np

from damstream.alarms.action_log import LoggedAction
from damstream.calibration import raw_of
from damstream.clock import DAY
from damstream.engine import rings
from damstream.engine.pipeline import Pipeline
from damstream.state import Records
from damstream.types.commands import TakeOutOfService
from damstream.types.flags import DAILY_MEAN, HISTORY, UNFITTED
from damstream.types.readings import Status
from damstream.types.revisions import REVISION, Rows

SOURCE = "release 0.1.0"


def seed(pipeline: Pipeline, now: int) -> None:
    """Archive what the windows hold, even of channels that have left the site file."""
    heads, alarms = pipeline.windows.heads, pipeline.alarms
    for channel, id in enumerate(pipeline.state.channels):
        head, rows = heads[channel], rows_held(pipeline, channel)
        pipeline.archived.add(rows, now, SOURCE)
        for name in rings.TIMES:
            head[name] = head["time"]
        if len(rows):
            head["first"] = rows["time"][0]
        if len(judged := rows["time"][np.isfinite(rows["sd"])]):
            alarms.on_scoring["shared"]["first"][channel] = judged[0] - 1
        if alarms.on_arrival["shared"]["out_of_service"][channel]:
            action = TakeOutOfService(site=pipeline.site.id, id=SOURCE, who=SOURCE, why=SOURCE, point=id)
            alarms.action_log.add(channel, LoggedAction(int(head["time"]), now, int(head["time"]), action))
    pipeline.archived.whole, pipeline.status.unarchived = True, False
    pipeline.checkpoint()


def rows_held(pipeline: Pipeline, channel: int) -> Rows:
    """A channel's raw readings, and before them its days: a day's one reading, or its mean, or its total rain."""
    site, raw = pipeline.site, pipeline.windows.raw(channel)
    days, times = pipeline.windows.days(channel)
    if len(raw):
        first = int(raw["time"][0])
        partly = np.flatnonzero(times // DAY == first // DAY)
        if len(partly) and first % DAY and len(raw) < pipeline.windows.heads["count"][channel]:
            _take_out(days[partly[0]], raw[raw["time"] // DAY == first // DAY])
            times[partly] = (first // DAY * DAY + first - 1) // 2
        else:
            days["used"][partly] = 0
        kept = times // DAY < first // DAY
        kept[partly] = days["used"][partly] > 0
        days, times = days[kept], times[kept]
    if channel < len(site.loads) and site.loads[channel].role == "rainfall":
        days["value"] *= np.maximum(days["used"], 1)
    days["flags"] |= np.where(days["seen"] > 1, DAILY_MEAN, 0).astype(np.uint16)

    rows = np.zeros(len(days) + len(raw), REVISION)
    rows["channel"], rows["time"] = channel, np.append(times, raw["time"])
    for name in ("value", "sd", "flags", "revision"):
        rows[name] = np.append(days[name], raw[name])
    rows["expected"] = rows["value"] - np.append(days["residual"], raw["residual"])
    rows["status"] = np.where(np.isnan(rows["value"]), Status.DRY, Status.MEASURED)
    rows["raw"] = rows["temperature"] = rows["predicted"] = np.nan
    if channel < len(site.channels):
        rows["raw"] = raw_of(site.channels[channel], rows["time"], rows["value"])
    live = np.isfinite(rows["sd"]) | (rows["flags"] & (UNFITTED | rings.UNFOLDED) != 0)
    if channel < len(site.loads):
        live[:] = not pipeline.alarms.on_arrival["shared"]["in_history"][channel]
    rows["flags"] = rows["flags"] & (rings.UNFOLDED - 1) | np.where(live.cumsum() == 0, HISTORY, 0)
    return rows


def _take_out(day: np.void, raw: Records) -> None:
    """Leave in a day's mean only the readings that are no longer among the raw ones."""
    held = raw["value"][(raw["flags"] & (rings.UNUSABLE | rings.UNFOLDED) == 0) & ~np.isnan(raw["value"])]
    left = max(int(day["used"]) - len(held), 0)
    day["value"], day["used"] = (day["value"] * day["used"] - held.sum()) / max(left, 1), left
