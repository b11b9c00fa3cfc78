"""The CPU time to refit 964 points on two years of daily readings, beside boosted trees fitted point by point."""

import time
from functools import partial

import numpy as np
import pandas as pd
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingRegressor

from dammodels.fit.site import Facts, fit
from damstream.clock import DAY
from damstream.engine.history import history_of
from damstream.simulate import END, simulate

POINTS = 964
# Trees take the same time for every point, so they are timed on this many.
SAMPLE = 40
TREES = {
    # The settings and terms of the trees that the accuracy is compared with.
    "GradientBoostingRegressor": lambda: GradientBoostingRegressor(
        n_estimators=200, learning_rate=0.05, subsample=0.5, max_features=0.5, random_state=0
    ),
    "HistGradientBoostingRegressor": lambda: HistGradientBoostingRegressor(random_state=0),
}


def timed(work):
    start = time.process_time()
    return work(), time.process_time() - start


def refit(dam, history, previous=None):
    """As the service does it: with a baseline a year back."""
    facts = Facts.plain([point.quantity for point in dam.site.points], np.asarray(dam.regions))
    facts = facts._replace(baseline_until=np.full(POINTS, END / DAY - 365))
    return fit(*history[:3], facts, structure="arch", previous=previous, previous_rows=np.arange(POINTS))


def trees(history, make):
    loads, daily = pd.DataFrame(history.loads.daily).ffill().bfill(), history.daily
    day = history.loads.start + np.arange(len(loads))
    means = [loads.rolling(days, min_periods=1).mean() for days in (1, 7, 14, 30, 60, 90, 180)]
    terms, values = np.column_stack([*means, day % 365, day]), daily.grid(day[0], len(day))
    for value in values[:: POINTS // SAMPLE][:SAMPLE]:
        make().fit(terms[np.isfinite(value)], value[np.isfinite(value)])


def measure():
    """Seconds for the cold and the warm refit, and for each kind of trees."""
    dam = simulate(POINTS, 2, 101)
    history = history_of(dam.site, dam.readings)
    previous = refit(dam, history_of(dam.site, dam.readings.take(dam.readings.time < END - 30 * DAY)))
    cold, warm = timed(lambda: refit(dam, history))[1], timed(lambda: refit(dam, history, previous))[1]
    theirs = {name: timed(partial(trees, history, make))[1] * POINTS / SAMPLE for name, make in TREES.items()}
    return {"cold": cold, "warm": warm, "trees": theirs}


if __name__ == "__main__":
    cold, warm, theirs = measure().values()
    print(f"Refit of {POINTS} points: {cold:.1f} s cold, {warm:.1f} s warm")
    for name, took in theirs.items():
        print(f"{name}: {took:.0f} s, which is {took / cold:.1f} times the cold refit and {took / warm:.1f} the warm")
