"""The default model of every point of a site. A group is the points of one region and quantity."""

import numpy as np

from dammodels.data import Floats, Indices, Moments
from dammodels.design.basis import Component
from dammodels.design.terms import PRIOR_VARIANCE
from dammodels.fit.default.point import fit_alone, fit_point
from dammodels.fit.default.pooling import Pool, reliability
from dammodels.fit.default.regression import Prior
from dammodels.fit.inputs import SiteData
from dammodels.fit.results import PointModels
from dammodels.forecast.forecaster import Forecaster
from dammodels.forecast.parameters import EXPECTED

# Enough moments to tell how the terms vary together.
SAMPLE = 500


def fit_points(site: SiteData, previous: Forecaster | None, previous_rows: Indices | None) -> PointModels:
    """Two passes over each group: a rough fit of each point alone, then a full one with a prior from the others."""
    table = site.basis.terms
    prior = Prior(np.ascontiguousarray(table["block"]), np.array([PRIOR_VARIANCE[block] for block in table["block"]]))
    # Damage is not shared: a neighbour's drift must not become what is expected of this point.
    shared = table["component"] != Component.IRREVERSIBLE
    read = np.unique(site.daily.moment)
    sample = read[:: 1 + len(read) // SAMPLE]
    metric = np.cov(site.design.terms[sample], rowvar=False)
    known = {}
    if previous is not None and previous_rows is not None:
        known = _warm_start(site, prior, sample, previous, previous_rows)

    for group in site.groups():
        # Each point's data is built twice, since that of a large group would fill the memory.
        rough, weight = np.empty((len(group), len(table))), np.empty(len(group))
        for member, point in enumerate(group):
            data = site.point(point)
            rough[member] = known[point] / data.scale if point in known else fit_alone(data.daily, prior)
            weight[member] = reliability(data.daily, rough[member])
        pool = Pool(rough, weight, metric, shared)
        for member, point in enumerate(group):
            data = site.point(point).with_load_sd(site.design, rough[member])
            pooling, rows = pool.prior_for(member, data.daily), site.baseline_rows(point, data.daily)
            yield point, data, fit_point(data.daily, rough[member], pooling, pooling.prior(prior, shared), rows)


def _warm_start(
    site: SiteData, prior: Prior, sample: Indices, previous: Forecaster, rows: Indices
) -> dict[int, Floats]:
    """The previous coefficients of the points that were not young, carried over to today's terms by regression.

    The terms differ a little from fit to fit, since the loads are scaled by their range so far.
    """
    moments = Moments(*(column[sample] for column in site.daily.moments))
    old, new = previous.basis.design(previous.lags(site.loads), moments).terms, site.design.terms[sample]
    new = new - new.mean(axis=0)
    translation = np.linalg.solve(new.T @ new + np.diag(1e-4 / prior.variance), new.T @ old)
    mature = previous.fitted & ~previous.points["young"]
    return {
        point: translation @ previous.coefficients[row, EXPECTED]
        for point, row in enumerate(rows.tolist())
        if row >= 0 and mature[row]
    }
