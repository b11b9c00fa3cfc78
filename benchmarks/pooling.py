"""What pooling does for the next year's error. Prints the table of poolings in docs/forecasts.md.

Errors are geometric means over points and starting dates, relative to that of a 90-day-old point fitted alone.
"""

import msgspec
import numpy as np

from benchmarks.real_dams import real_dam
from damstream.clock import DAY, YEAR
from damstream.engine.history import history_of
from damstream.predict import fitted
from damstream.refresh.regroup import regroup
from damstream.simulate import END, simulate

METHODS = {"none": "No pooling", "one": "One pool", "isodata-gmm": "ISODATA-GMM groups", "npa": "NPA regions"}
YOUNG_DAYS = 90
# One point in this many is made young, or broken.
YOUNG_SHARE, BROKEN_SHARE = 4, 10


def errors(site, readings, past, end, method):
    """Each point's error, on days with a level reading in the year after `end`, of a model fitted on `past`."""
    site = msgspec.structs.replace(site, model=msgspec.structs.replace(site.model, regions=method))
    history, whole = history_of(site, past), history_of(site, readings)
    regions = regroup(site, history, None, full=True).label
    model = fitted(site, history, regions)
    daily, level = whole.daily, whole.loads.roles.index("reservoir_level")
    year = daily.where((daily.time >= end / DAY) & (daily.time < (end + YEAR) / DAY))
    year = year.where(year.moments.age[year.moment, level] < 1)
    miss = year.value - model.expect(model.lags(whole.loads), year.moments).expected[year.moment, year.point]
    count = np.diff(year.start)
    return np.sqrt(np.bincount(year.point, miss**2, len(count)) / np.where(count, count, np.nan)), regions


def trial(site, readings, end, turn):
    """By method: the errors of young points, of the same points when mature, and of a broken sensor's neighbours."""
    past = readings.take(readings.time < end)
    number = np.arange(len(site.points))
    young, broken = number % YOUNG_SHARE == turn % YOUNG_SHARE, number % BROKEN_SHARE == turn
    point = past.channel - len(site.loads)
    shortened = past.take((point < 0) | ~young[point] | (past.time >= end - YOUNG_DAYS * DAY))
    # In its last year the broken sensor drifts by ten spreads, with noise of one.
    value, rng = past.value.copy(), np.random.default_rng(turn)
    for each in np.flatnonzero(broken):
        rows = (point == each) & (past.time > end - YEAR)
        damage = 10 * (past.time[rows] - end + YEAR) / YEAR + rng.normal(size=rows.sum())
        value[rows] += np.nanstd(past.value[point == each]) * damage
    results = {}
    for method in METHODS:
        mature, regions = errors(site, readings, past, end, method)
        spoiled = errors(site, readings, past._replace(value=value), end, method)[0]
        neighbours = ~broken & (np.isin(regions, regions[broken]) | (method == "none"))
        results[method] = (
            errors(site, readings, shortened, end, method)[0][young],
            mature[young],
            (spoiled / mature)[neighbours],
        )
    return results


def show(name, trials):
    def mean(method, column):
        return np.exp(np.nanmean(np.log(np.concatenate([each[method][column] for each in trials]))))

    print(f"\n| {name} | 90 days of history | Whole history | A broken sensor's neighbours |\n|---|---|---|---|")
    for method, title in METHODS.items():
        young, mature = (mean(method, column) / mean("none", 0) for column in (0, 1))
        print(f"| {title} | {young:.2f} | {mature:.2f} | {mean(method, 2) - 1:+.1%} |", flush=True)


if __name__ == "__main__":
    dams = [simulate(96, 4, seed) for seed in (101, 102, 103)]
    show("Simulated", [trial(dam.site, dam.readings, END - YEAR - 120 * n * DAY, n) for n, dam in enumerate(dams)])
    if clay := real_dam("clay-core"):
        ends = np.array(["2016-01-01", "2017-07-01", "2018-01-01", "2018-07-01"], "datetime64[us]").astype(np.int64)
        show("clay-core", [trial(*clay, end, turn) for turn, end in enumerate(ends.tolist())])
