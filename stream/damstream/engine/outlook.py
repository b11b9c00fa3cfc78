"""The daily outlook, and the planned loads that it takes into account."""

import math

import numpy as np

from damstream.clock import NEVER, from_datetime
from damstream.engine.output import OutlookColumns
from damstream.engine.scorer import Scorer
from damstream.errors import InputError
from damstream.state import Records, State
from damstream.types.commands import Plan
from damstream.types.site import Site

_Plans = dict[str, list[tuple[int, float]]]


class Outlooks:
    def __init__(self, site: Site, state: State) -> None:
        self._site, self._state = site, state
        self._plans: _Plans = state.get("plans", _Plans) or {}
        self._horizons = np.array(site.model.outlook_days, float)
        self._retired = np.array(
            [channel.retired for channel in site.channels] + [NEVER] * (len(state.channels) - len(site.channels))
        )

    def plan(self, command: Plan) -> str:
        known = [load.id for load in self._site.loads]
        for channel, rows in command.loads.items():
            if channel not in known:
                raise InputError(f"{channel!r} is not a load of this site; its loads are {', '.join(known) or 'none'}")
            if not all(math.isfinite(value) for _, value in rows):
                raise InputError(f"the plan for {channel!r} has a value that is not a number")
        for channel, rows in command.loads.items():
            self._plans[channel] = sorted((from_datetime(time), float(value)) for time, value in rows)
        self._state.put("plans", self._plans)
        return f"The next outlook uses the plan for {', '.join(command.loads) or 'no load'}."

    def issue(self, scorer: Scorer, issued: int, filters: Records) -> list[OutlookColumns]:
        """One outlook, or none."""
        days = self._site.model.outlook_days
        if not scorer.version or not days:
            return []
        plans = {channel: np.array(rows) for channel, rows in self._plans.items() if rows}
        expected, sd = scorer.outlook(issued, self._horizons, plans, filters)
        expected[scorer.unused] = expected[self._retired[scorer.channels] <= issued] = np.nan
        return [OutlookColumns(scorer.labels, issued, days, scorer.channels, expected, sd)]
