"""Floods, planted trends and the outlook's band. Prints their figures for docs/forecasts.md.

No default was chosen on these seeds.
"""

import numpy as np

from benchmarks.real_dams import real_dam
from dammodels.flags import EXTRAPOLATED
from dammodels.forecast.forecaster import STATE_WIDTH
from damstream.clock import DAY, rfc3339
from damstream.engine.history import history_of
from damstream.predict import fitted
from damstream.replay import Replay
from damstream.simulate import simulate
from damstream.types.revisions import BAND

SEEDS = range(101, 106)
FIRST_SCORED_YEAR = "2006"  # of icold-arch
FLOOD_DAYS = 35


def floods_and_trends():
    inside, beyond, error, held, width = [], [], [], [], []
    for seed in SEEDS:
        dam = simulate(40, 4, seed, flood=0.1)
        model = fitted(dam.site, history_of(dam.site, dam.readings.take(dam.readings.time < dam.flood_onset)))
        whole = history_of(dam.site, dam.readings)
        since = whole.daily.time - dam.flood_onset / DAY
        flood = whole.daily.where((since >= 0) & (since < FLOOD_DAYS))
        untracked, state = np.zeros(len(flood.value), bool), np.zeros((len(dam.trend), STATE_WIDTH))
        lags = model.lags(whole.loads)
        scores = model.score(lags, flood.moments, flood.moment, flood.point, flood.value, untracked, state)
        miss = np.abs(flood.value - scores.expected)
        inside.append(miss < BAND * scores.sd)
        beyond.append(inside[-1][scores.flags & EXTRAPOLATED > 0])
        error.append(miss / dam.spread[flood.point])
        held.append(np.abs(model.trend - dam.trend) < BAND * model.trend_sd)
        width.append(BAND * model.trend_sd / dam.spread)
    inside, beyond, error, held, width = map(np.concatenate, (inside, beyond, error, held, width))
    print(f"Flood: {inside.mean():.1%} of readings in the band, and {beyond.mean():.1%} of those flagged extrapolated")
    print(f"Flood: error over the point's spread: median {np.median(error):.2f}, largest {error.max():.2f}")
    print(
        f"Trend: {held.mean():.1%} of {len(held)} in their interval, of median ±{np.median(width):.3f} spreads a year"
    )


def outlook(site, readings):
    read = {
        (site.channels[c].id, rfc3339(t)): v for c, t, v in zip(*(each.tolist() for each in readings[:3]), strict=True)
    }
    inside = {days: [] for days in site.model.outlook_days}
    for output in Replay(site, readings, accept_after=180 * DAY):
        for row in output.outlook:
            if row.time >= FIRST_SCORED_YEAR and (value := read.get((row.point, row.time))) is not None:
                days = (np.datetime64(row.time[:10]) - np.datetime64(row.issued[:10])).astype(int)
                inside[days].append(row.lower <= value <= row.upper)
    for days, hits in inside.items():
        print(f"Outlook on icold-arch, {days} days ahead: {np.mean(hits):.1%} of {len(hits)} readings in the band")


if __name__ == "__main__":
    floods_and_trends()
    if dam := real_dam("icold-arch"):
        outlook(*dam)
