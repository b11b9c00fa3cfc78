"""The CPU time to refit 964 points on two years of daily readings, beside release 0.1.0 and beside boosted trees."""

import json
import os
import subprocess
import sys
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
# The first fit is followed by this many monthly refits, in which every point has its turn.
MONTHS = 4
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


def fits(points=POINTS):
    """Seconds for the first fit and for each refit, as the service does them: with a baseline a year back."""
    dam, model, seconds = simulate(points, 2 + MONTHS / 12, 101), None, []
    facts = Facts.plain([point.quantity for point in dam.site.points], np.asarray(dam.regions))
    for end in END - 30 * DAY * np.arange(MONTHS, -1, -1):
        history = history_of(dam.site, dam.readings.take(dam.readings.time < end))
        facts = facts._replace(baseline_until=np.full(points, end / DAY - 365))
        options = {"structure": "arch", "previous": model, "previous_rows": np.arange(points)}
        model, took = timed(partial(fit, *history[:3], facts, **options))
        seconds.append(took)
    return seconds


def compiled_fits():
    fits(8)
    return fits()


def fits_of_the_release():
    from benchmarks.speed import backtests  # the release imports this module too, and lacks what that one needs

    backtests.unpack_release()
    tree = backtests.RELEASE_TREE
    environment = os.environ | {"PYTHONPATH": f"{tree / 'models'}:{tree / 'stream'}"}
    script = "from benchmarks import refit; print(refit.compiled_fits())"
    return json.loads(subprocess.check_output([sys.executable, "-c", script], env=environment, cwd=backtests.ROOT))


def trees(history, make):
    loads, daily = pd.DataFrame(history.loads.daily).ffill().bfill(), history.daily
    day = history.loads.start + np.arange(len(loads))
    means = [loads.rolling(days, min_periods=1).mean() for days in (1, 7, 14, 30, 60, 90, 180)]
    terms, values = np.column_stack([*means, day % 365, day]), daily.grid(day[0], len(day))
    for value in values[:: POINTS // SAMPLE][:SAMPLE]:
        make().fit(terms[np.isfinite(value)], value[np.isfinite(value)])


def measure():
    """Seconds for the cold fit, and the mean for a monthly refit; then the same for the release, and for the trees."""
    (cold, *warm), (release_cold, *release_warm) = compiled_fits(), fits_of_the_release()
    dam = simulate(POINTS, 2, 101)
    history = history_of(dam.site, dam.readings)
    others = {"0.1.0": (release_cold, np.mean(release_warm))}
    others |= {name: 2 * (timed(partial(trees, history, make))[1] * POINTS / SAMPLE,) for name, make in TREES.items()}
    return {"cold": cold, "warm": np.mean(warm), "others": others}


if __name__ == "__main__":
    cold, warm, others = measure().values()
    print(f"{POINTS} points: {cold:.1f} s for the first fit, and {warm:.2f} s for a monthly refit")
    for name, (first, later) in others.items():
        print(
            f"{name}: {first:.1f} s and {later:.1f} s, which is {first / cold:.1f} and {later / warm:.1f} times as long"
        )
