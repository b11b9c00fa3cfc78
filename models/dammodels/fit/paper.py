"""The RCM paper's model: its equation 5 (`hst`) by Swamy's estimator (`rcm`), with independent errors."""

import numpy as np

from dammodels.data import Floats
from dammodels.fit.inputs import Daily, PointData, SiteData
from dammodels.fit.results import PRIOR_JUMP_SHARE, MonthsAheadModel, NextReadingModel, PointModel, PointModels, Trend
from dammodels.forecast.parameters import HORIZONS
from dammodels.rcm import swamy
from dammodels.statespace.model import rescaled

# Equation 5 has no error model, so `predicted` carries its residual forward with this one, relative to its variance.
NOISE = np.array([0.2, 0.8, 30.0, 1e-4, 1e-12, 30.0])


def fit_points(site: SiteData) -> PointModels:
    """Each group's points whose readings determine every term."""
    for group in site.groups():
        members = {point: data for point in group if _is_determined((data := site.point(point)).daily)}
        if members:
            rows = [site.baseline_rows(point, data.daily) for point, data in members.items()]
            yield from zip(members, members.values(), _fit_group(list(members.values()), rows), strict=True)


def _is_determined(daily: Daily) -> bool:
    design = _design(daily)
    return len(design) > design.shape[1] + 1 and np.linalg.matrix_rank(design, rtol=1e-7) == design.shape[1]


def _fit_group(members: list[PointData], baseline_rows: list[int]) -> list[PointModel]:
    earlier = [data.daily.take(slice(rows)) for data, rows in zip(members, baseline_rows, strict=True)]
    earlier = [past if _is_determined(past) else data.daily for past, data in zip(earlier, members, strict=True)]
    present, baselines = _months_ahead(members, [data.daily for data in members]), _months_ahead(members, earlier)
    models = []
    for data, expected, baseline in zip(members, present, baselines, strict=True):
        beta, variance, design = expected.coefficients, expected.variance[0], _design(data.daily)
        rate = np.zeros(design.shape[1])
        rate[1:3] = 1, 1 / design[-1, 1]  # the derivative of c₁t + c₂ ln t, at the last reading
        sd = float(np.sqrt(variance) * np.linalg.norm(rate @ np.linalg.pinv(design)))
        trend = Trend(float(rate[1:] @ beta), sd, np.flatnonzero(np.diff(data.daily.regime)) + 1)
        next_reading = NextReadingModel(beta, rescaled(NOISE, variance), 1.0, PRIOR_JUMP_SHARE)
        models.append(PointModel(expected, baseline, next_reading, trend))
    return models


def _design(daily: Daily) -> Floats:
    return np.column_stack([np.ones(len(daily.time)), daily.terms[daily.moment]])


def _months_ahead(members: list[PointData], series: list[Daily]) -> list[MonthsAheadModel]:
    """Each member's model, by Swamy's estimator.

    The paper pools the readings as they are, so here they go back to their own unit.
    """
    designs = [_design(daily) for daily in series]
    values = [data.centre + data.scale * _joined(daily) for data, daily in zip(members, series, strict=True)]
    fitted = swamy(designs, values).coefficients if len(series) > 1 else [np.linalg.lstsq(designs[0], values[0])[0]]
    models, flat = [], np.ones(len(HORIZONS))
    for data, daily, design, value, beta in zip(members, series, designs, values, fitted, strict=True):
        variance = max(np.sum((value - design @ beta) ** 2) / (len(value) - len(beta)) / data.scale**2, daily.floor)
        offset, slopes = (beta[0] - data.centre) / data.scale, beta[1:] / data.scale
        models.append(MonthsAheadModel(daily.time[-1], len(value), slopes, offset * flat, variance * flat, []))
    return models


def _joined(daily: Daily) -> Floats:
    """The response with each earlier regime shifted to line up with the last."""
    earlier = daily.regime[:, None] == np.unique(daily.regime)[:-1]
    if not earlier.size:
        return daily.response
    shifts = np.linalg.lstsq(np.column_stack([earlier, _design(daily)]), daily.response)[0]
    return daily.response - earlier @ shifts[: earlier.shape[1]]
