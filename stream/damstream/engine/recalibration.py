"""Reading the archive's raw values again under a changed site file, a few thousand at a time."""

import numpy as np
from msgspec import Struct

from damstream.calibration import needs_recalibration, recalibrate
from damstream.clock import FOREVER, NEVER
from damstream.engine import accounting
from damstream.engine.archived import ALL
from damstream.engine.marks import RECALIBRATED
from damstream.engine.output import Output
from damstream.engine.pipeline import Pipeline
from damstream.state import Records
from damstream.types.flags import (
    CORRECTED,
    DAILY_MEAN,
    HISTORY,
    LATE,
    OUT_OF_SERVICE,
    UNCORRECTED,
    WAS_ABOVE,
    WAS_BELOW,
)
from damstream.types.readings import Status
from damstream.types.site import Site

_SOURCE = "site file"


class _Progress(Struct, array_like=True):
    channel: int
    before: int  # its number in the earlier site file
    until: int  # later readings came under the new one
    done: int = NEVER
    count: int = 0  # of the readings changed, and the times of the first and the last
    start: int = FOREVER
    end: int = NEVER


class Recalibration:
    """One change of the site file at a time. A channel is held from `begin` until the rewind that follows."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._state = pipeline, pipeline.state
        self.channels = {each.channel: each for each in self._state.get("recalibration", list[_Progress]) or []}
        self._before = self._state.get("recalibration/before", Site)

    def begin(self, before: Site, now: int) -> None:
        pipeline, heads = self._pipeline, self._pipeline.windows.heads
        for number, channel in enumerate(pipeline.site.channels):
            earlier = next((before.index[id] for id in (channel.id, *channel.was) if id in before.index), None)
            if earlier is None or heads["archived_at"][number] == NEVER or not pipeline.archived.whole:
                continue
            if channel.formula is None and needs_recalibration(before.channels[earlier], channel):
                self.channels[number] = _Progress(number, earlier, int(heads["archived_at"][number]))
                heads["held"][number], pipeline.status.rewind_at = True, now
        if self.channels:
            self._before = before
            self._state.put("recalibration/before", before)
            self._save()

    def advance(self, now: int, out: Output, most: int) -> None:
        if self.channels:
            for progress in list(self.channels.values()):
                if (most := most - self._advance(progress, most, now, out)) <= 0:
                    break
            self._save()

    def finish_before(self, entries: Records, now: int, out: Output) -> None:
        """Finish the channels of which these are old readings, which the new site file has read already."""
        for progress in list(self.channels.values()):
            if (entries["time"][entries["channel"] == progress.channel] <= progress.until).any():
                self._advance(progress, ALL, now, out)
                self._save()

    def _advance(self, progress: _Progress, most: int, now: int, out: Output) -> int:
        """Returns how many rows it has read."""
        assert self._before
        pipeline, channel = self._pipeline, self._pipeline.site.channels[progress.channel]
        rows = pipeline.archived.after(np.array([progress.channel], np.int32), np.array([progress.done]), most)[:most]
        rows = rows[rows["time"] <= progress.until]
        # A void's value is kept up to date too, in case it is reinstated or sent again.
        void, new = rows["status"] == Status.VOID, rows.copy()
        new["status"][void & ~np.isnan(new["value"])] = Status.MEASURED
        new = recalibrate(self._before.channels[progress.before], channel, new)
        new["status"][void] = Status.VOID
        same = new["status"] == rows["status"]
        for name in ("value", "raw", "temperature"):
            same &= (new[name] == rows[name]) | (np.isnan(new[name]) & np.isnan(rows[name]))
        if len(new := new[~same]):
            new["revision"] += 1
            kept = np.where(new["flags"] & LATE, HISTORY | DAILY_MEAN, HISTORY | DAILY_MEAN | OUT_OF_SERVICE)
            new["flags"], new["model"] = new["flags"] & (kept | UNCORRECTED | WAS_ABOVE | WAS_BELOW) | CORRECTED, 0
            new["expected"] = new["sd"] = new["predicted"] = np.nan
            pipeline.archived.add(new, now, _SOURCE)
            pipeline.marks.model_in_doubt = True
            progress.count, progress.end = progress.count + len(new), int(new["time"][-1])
            progress.start = min(progress.start, int(new["time"][0]))
        if len(rows) == most:
            progress.done = int(rows["time"][-1])
            return most
        del self.channels[progress.channel]
        pipeline.marks.add(progress.channel, progress.start, progress.end, RECALIBRATED, now)
        if progress.count:
            span = progress.count, progress.start, progress.end
            out.audit.append(accounting.recalibration_entry(pipeline.site, channel.id, _SOURCE, *span, now))
        return len(rows)

    def _save(self) -> None:
        if self.channels:
            self._state.put("recalibration", list(self.channels.values()))
        else:
            self._state.delete("recalibration")
            self._state.delete("recalibration/before")
