"""Fit a site's points."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dammodels import hst, kalman
from dammodels.data import Floats, Indices, Loads, Panel
from dammodels.forecaster import BASELINE, EXPECTED, HORIZONS, NEXT, POINT, Forecaster
from dammodels.regression import C, Series, learn, whitened
from dammodels.shrinkage import posterior
from dammodels.terms import default_basis

C.update(
    bin=7,
    minrows=100,
    long=(1, 1, 30, 0.003, 1e-7, 300),
    lloose=(0, 0.3, 0.1, 0.3, 0, 0),
    short=(1, 1, 10, 0.02, 1e-4, 10),
    sloose=(0, 1, 0.3, 1, 3, 0.3),
    usual=(0.003, 0.02, 0.003, 0.3, 0.01, 0.03, 0.003, 0.002, 0.02, 0.002, 0.02, 0.02),
    infl=1.15,
    srows=730,
    cvw=2.0,
)


class Facts(NamedTuple):
    """What is known of each point besides its readings."""

    quantity: Sequence[str]
    region: Indices  # points are pooled within a region and a quantity; -1 is not yet known
    resolution: Floats  # NaN: find it from the readings
    swing: Floats  # the standard deviation of readings about their day's mean
    breaks: Sequence[Floats]  # times of accepted changes and re-zeroings: the offset is free from each
    baseline_until: Floats  # the baseline uses only the rows up to this time


def fit(
    loads: Loads,
    daily: Panel,
    recent: Panel,
    facts: Facts,
    *,
    structure: str,
    pipeline: str = "default",
    previous: Forecaster | None = None,
    previous_rows: Indices | None = None,
) -> Forecaster:
    basis = default_basis(loads, daily.time.min() if len(daily.value) else 0.0)
    design = basis.design(basis.lags(loads), daily.moments)
    count, width = len(daily.start) - 1, len(basis.terms)
    coefficients, points = np.zeros((count, 3, width)), np.zeros(count, POINT)
    for name in ("trend", "trend_sd", "rmse", "hst_rmse"):
        points[name] = np.nan
    block = np.ascontiguousarray(basis.terms["block"])
    usual = np.array(C["usual"])[block]
    for p in range(count):
        rows = slice(daily.start[p], daily.start[p + 1])
        moment, value = daily.moment[rows], daily.value[rows]
        if len(value) < 5:
            continue
        time, record = daily.moments.time[moment], points[p]
        steps = np.abs(np.diff(value))
        resolution = facts.resolution[p]
        if np.isnan(resolution):
            resolution = steps[steps > 0].min() if steps.any() else 1e-3
        low, centre, high = np.quantile(value, (0.1, 0.5, 0.9))
        scale = max((high - low) / 2.56, resolution)
        floor = (resolution / scale) ** 2 / 12 + 1e-10
        regime = np.searchsorted(np.sort(facts.breaks[p]), time, "right")
        breaks = kalman.FREE * (np.diff(regime, prepend=regime[0]) > 0)
        columns = np.column_stack([design.terms[moment], (value - centre) / scale])
        raw = Series(time, columns, breaks, design.doubt[moment])
        days = np.clip((time[-1] - time[0]) // C["minrows"], 1, C["bin"])
        key = (time[-1] - time) // days
        first = np.flatnonzero((np.diff(key, prepend=-1) != 0) | (breaks > 0))
        n = np.diff(first, append=len(time))
        series = Series(
            np.add.reduceat(time, first) / n,
            np.add.reduceat(columns, first) / n[:, None],
            breaks[first],
            np.add.reduceat(raw.doubt, first) / n[:, None],
        )
        long = learn(series, block, usual, np.array(C["long"], float), np.array(C["lloose"], float), floor, C["memory"])
        residual = columns[:, -1] - columns[:, :-1] @ long.coefficients
        within = residual - np.repeat(np.add.reduceat(residual, first) / n, n)
        within = np.mean(np.minimum(within[-365:] ** 2, 9 * np.mean(within**2)))
        table, cov = kalman.steps(series.time, long.noise, long.extra)
        N = len(series.time)
        span = series.time[-1] - series.time[0]
        block_days = min(365, span / 4)
        cuts = [
            int(np.searchsorted(series.time, series.time[-1] - k * block_days, "right"))
            for k in (3, 2.5, 2, 1.5, 1, 0.5)
        ]
        cuts = [c for c in cuts if c >= 4 and c < N]
        base = max(int(np.searchsorted(series.time, facts.baseline_until[p], "right")), min(N, 12))
        if series.breaks.any():
            b = np.flatnonzero(series.breaks)[-1]
            base = min(N, max(base, b + 5, int(np.searchsorted(series.time, series.time[b] + 60))))
        state, gram, done, at = np.zeros((3, width + 1)), np.zeros((width + 1, width + 1)), 0, {}
        for cut in sorted({*cuts, base, N}):
            white = kalman.whiten(table[done:cut], series.columns[done:cut], long.weight[done:cut], state)
            gram += white.T @ white
            done = cut
            beta, root, _ = posterior(gram, long.prior, long.variance * long.weight[cut - 1] ** 2)
            weights, variance = kalman.ahead(long.noise, cov[cut - 1], HORIZONS)
            offset = weights @ (state[:, -1] - state[:, :-1] @ beta)
            future = series.columns[max(0, cut - 150) : cut : 5, :-1].copy()
            future[:, 0] = series.columns[cut - 1, 0]
            carried = weights @ state[:, :-1]
            carried[:, 0] -= HORIZONS / 365.25
            far = np.sum(((future.mean(0) - carried) @ root) ** 2, axis=1) + np.sum(
                ((future - future.mean(0)) @ root) ** 2
            ) / len(future)
            now = np.sum(((series.columns[cut - 1, :-1] - carried) @ root) ** 2, axis=1)
            mix = 1 - np.exp(-HORIZONS / 45)
            at[cut] = beta, offset, variance * long.variance + within + mix * far + (1 - mix) * now, root
        zs, es = [], []
        for cut in cuts:
            beta, offset, variance, _ = at[cut]
            t0 = series.time[cut - 1]
            sel = slice(first[cut], np.searchsorted(time, time[first[cut]] + block_days, "right"))
            h = time[sel] - t0
            ok = regime[sel] == regime[first[cut] - 1]
            e = columns[sel, -1] - columns[sel, :-1] @ beta - np.interp(h, HORIZONS, offset)
            if ok.any():
                es.append(e[ok])
                zs.append((e / np.sqrt(np.interp(h, HORIZONS, variance) + (raw.doubt[sel] @ beta) ** 2))[ok])
        c2 = 1.0
        if zs:
            z = np.abs(np.concatenate(zs))
            seen = min(len(z) / 6, len(zs))
            c2 = np.exp(seen * np.log(max(np.quantile(z, 0.9) / 1.645, 0.3) ** 2) / (seen + C["cvw"]))
            record["rmse"] = scale * np.sqrt(np.mean(np.concatenate(es) ** 2))
        c2 *= C["infl"] ** 2
        level = design.level[moment]
        for which, cut in ((EXPECTED, N), (BASELINE, base)):
            beta, offset, variance, root = at[cut]
            coefficients[p, which] = scale * beta
            record["end"][which] = series.time[cut - 1]
            record["offset"][which] = centre + scale * offset
            record["variance"][which] = (
                scale**2 * np.maximum(np.maximum.accumulate(c2 * variance), floor) + facts.swing[p] ** 2
            )
            if len(facts.breaks[p]) > regime[-1]:
                record["variance"][which] += (10 * scale) ** 2
            seen = level[: first[cut] if cut < N else None]
            record["levels"][which] = seen.min() - 0.02, seen.max() + 0.02
            record["beyond"][which] = 0.2 * scale
        record["trend"], record["trend_sd"] = scale * at[N][0][0], scale * np.sqrt(c2 * np.sum(at[N][3][0] ** 2))
        tail = Series(*(column[-C["srows"] :] for column in raw))
        short = learn(
            tail,
            block,
            np.sqrt(usual * long.prior),
            np.array(C["short"], float),
            np.array(C["sloose"], float),
            floor,
            C["smemory"],
            start=(long.coefficients, long.prior),
        )
        coefficients[p, NEXT] = scale * short.coefficients
        record["noise"] = short.noise * np.where([1, 1, 0, 1, 1, 0], short.variance * scale**2, 1)
        record["noise"][0] += facts.swing[p] ** 2
        record["fitted"], record["young"], record["floor"] = 1, span < 365 or len(time) < 20, floor * scale**2
    return Forecaster(basis, coefficients, points)
