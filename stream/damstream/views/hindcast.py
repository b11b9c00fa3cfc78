"""The model now in use, applied to the loads of any time in a site's record."""

from collections.abc import Callable

import numpy as np

from dammodels.data import Floats, Indices
from dammodels.design.terms import LEVEL_LAGS
from damstream.clock import DAY, NEVER
from damstream.engine import Engine
from damstream.engine.known_loads import KnownLoads
from damstream.engine.rings import UNUSABLE
from damstream.engine.version import Version
from damstream.types.readings import Status
from damstream.types.revisions import Rows

Read = Callable[[str, int, int], Rows]  # a channel's revisions in force from one time to another, in time order

_WARM_UP_DAYS = 4 * max(LEVEL_LAGS)  # by then the slowest lag has forgotten 98% of where it started
_AT_ONCE = 8192  # times whose terms are in memory


class Hindcast:
    """For times from `start` to `end`. The lags carry the loads of the years before `start` too."""

    def __init__(self, engine: Engine, version: Version, read: Read, start: int, end: int) -> None:
        self._forecaster = version.forecaster
        fitted = zip(version.points, version.forecaster.fitted.tolist(), strict=True)
        self._rows = {point: row for row, (point, is_fitted) in enumerate(fitted) if is_fitted}

        # The windows have the earlier days ready. Only where they do not reach back far enough is the archive read.
        held, day, series = engine.daily_loads(version), start // DAY, []
        suffice = held.start <= max(engine.status.first // DAY, day - _WARM_UP_DAYS)
        for channel, means in zip(version.origin.loads.values(), held.daily.T, strict=True):
            earlier = np.flatnonzero(~np.isnan(means[: max(day - held.start, 0) if suffice else 0]))
            rows = read(channel, day * DAY if suffice else NEVER, end)
            usable = (rows["status"] == Status.MEASURED) & (rows["flags"] & UNUSABLE == 0)
            noons = (held.start + earlier) * DAY + DAY // 2
            series.append((np.append(noons, rows["time"][usable]), np.append(means[earlier], rows["value"][usable])))
        self._loads = KnownLoads(held.roles, series)
        last = min(end, engine.status.watermark)
        first = min((int(times[0]) for times, _ in series if len(times)), default=last)
        self._lags = self._forecaster.lags(self._loads.daily(first // DAY, last // DAY))

    def covers(self, point: str) -> bool:
        return point in self._rows

    def parts(self, point: str, times: Indices) -> dict[str, Floats]:
        """The point's expected value at each time, split by cause."""
        pieces = [
            self._forecaster.parts(self._lags, self._loads.at(some), self._rows[point])
            for some in np.array_split(times, len(times) // _AT_ONCE + 1)
        ]
        return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
