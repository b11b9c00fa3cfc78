"""The RCM paper's model of a group of points: equation 5 by Swamy's estimator, with independent errors."""

import numpy as np

from dammodels.data import Floats
from dammodels.fit.point import USUALLY_LASTING, Curve, Following, PointModel
from dammodels.fit.record import Record
from dammodels.fit.regression import Series
from dammodels.forecast.parameters import HORIZONS
from dammodels.kalman import rescaled
from dammodels.rcm import swamy

# Equation 5 has no state to follow, so `predicted` carries its residual forward with a noise of this shape.
CARRIED = np.array([0.2, 0.8, 30.0, 1e-4, 1e-12, 30.0])


def is_determined(daily: Series) -> bool:
    design = _design(daily)
    return len(design) > design.shape[1] + 1 and np.linalg.matrix_rank(design, rtol=1e-7) == design.shape[1]


def fit_group(records: list[Record], baseline_rows: list[int]) -> list[PointModel]:
    earlier = [record.daily.take(slice(rows)) for record, rows in zip(records, baseline_rows, strict=True)]
    earlier = [past if is_determined(past) else record.daily for past, record in zip(earlier, records, strict=True)]
    expected, baseline = _curves(records, [record.daily for record in records]), _curves(records, earlier)
    models = []
    for record, curve, past in zip(records, expected, baseline, strict=True):
        variance, design = curve.variance[0], _design(record.daily)
        rate = np.zeros(design.shape[1])
        rate[1:3] = 1, 1 / design[-1, 1]  # of c₁t + c₂ ln t, at the last reading
        trend = float(rate[1:] @ curve.coefficients), np.sqrt(variance) * np.linalg.norm(rate @ np.linalg.pinv(design))
        noise = rescaled(CARRIED, variance)
        models.append(PointModel(curve, past, Following(curve.coefficients, noise, 1.0, USUALLY_LASTING), trend))
    return models


def _design(daily: Series) -> Floats:
    return np.column_stack([np.ones(len(daily.time)), daily.columns[:, :-1]])


def _curves(records: list[Record], series: list[Series]) -> list[Curve]:
    """The paper pools the readings as they are, so here they go back to their own unit."""
    designs = [_design(daily) for daily in series]
    values = [record.centre + record.scale * _joined(daily) for record, daily in zip(records, series, strict=True)]
    fitted = swamy(designs, values).coefficients if len(series) > 1 else [np.linalg.lstsq(designs[0], values[0])[0]]
    curves = []
    for record, daily, design, value, beta in zip(records, series, designs, values, fitted, strict=True):
        variance = np.sum((value - design @ beta) ** 2) / (len(value) - len(beta)) / record.scale**2
        offset, flat = (beta[0] - record.centre) / record.scale, np.ones(len(HORIZONS))
        curves.append(
            Curve(
                daily.time[-1],
                len(value),
                beta[1:] / record.scale,
                offset * flat,
                max(variance, daily.floor) * flat,
                [],
            )
        )
    return curves


def _joined(daily: Series) -> Floats:
    """The response with each earlier regime shifted to line up with the last."""
    earlier = daily.regime[:, None] == np.unique(daily.regime)[:-1]
    if not earlier.size:
        return daily.columns[:, -1]
    shifts = np.linalg.lstsq(np.column_stack([earlier, _design(daily)]), daily.columns[:, -1])[0]
    return daily.columns[:, -1] - earlier @ shifts[: earlier.shape[1]]
