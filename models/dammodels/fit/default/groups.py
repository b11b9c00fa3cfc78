"""The default model of every point of a site. A group is the points of one region and quantity."""

import numpy as np

from dammodels.data import Floats, Mask
from dammodels.design.basis import Component
from dammodels.fit.assembly import Assembly
from dammodels.fit.default.offset import move_offset
from dammodels.fit.default.point import PointFitter, fit_alone
from dammodels.fit.default.pooling import Pool, reliability
from dammodels.fit.default.previous import Previous
from dammodels.fit.inputs import PointData, SiteData
from dammodels.fit.results import PointModels
from dammodels.forecast.forecaster import Forecaster
from dammodels.forecast.parameters import EXPECTED


def fit_site(site: SiteData, previous: Previous, assembly: Assembly) -> Forecaster:
    """Move the offsets of the points whose coefficients can be kept, and fit the others."""
    kept = previous.keepable()
    for point in np.flatnonzero(kept).tolist():
        kept[point] = move_offset(site, point, previous)
    assembly.keep(np.flatnonzero(kept), previous.model)
    fitted = []
    for point, data, model in _fit_points(site, previous, kept):
        assembly.add(point, data, model)
        fitted.append(point)
    previous.note_fitted(np.array(fitted, np.int64))
    return assembly.finished(previous.tensors())


def _fit_points(site: SiteData, previous: Previous, kept: Mask) -> PointModels:
    """Two passes over each group: rough coefficients for each point, then a full fit with a prior from the others."""
    # Damage is not shared: a neighbour's drift must not become what is expected of this point.
    shared = site.basis.terms["component"] != Component.IRREVERSIBLE
    metric = np.cov(site.design.terms[previous.sample], rowvar=False)
    for group in site.groups():
        due = {member: site.point(point) for member, point in enumerate(group) if not kept[point]}
        if not due:
            continue
        rough = previous.model.coefficients[group, EXPECTED] / previous.model.spread[group, None].clip(1e-300)
        for member, data in due.items():
            rough[member] = _rough(group[member], data, previous)
            previous.fits["reliability"][group[member]] = reliability(data.daily, rough[member])
        pool = Pool(rough, previous.fits["reliability"][group], metric, shared, due)
        for member, whole in due.items():
            point, data = group[member], whole._replace(daily=whole.daily.with_load_sd(site.design, rough[member]))
            pooling = pool.prior_for(member, data.daily)
            fitter = PointFitter(point, data, pooling, pooling.prior(previous.prior, shared), previous)
            yield point, data, fitter.fit(rough[member], site.baseline_rows(point, data.daily))


def _rough(point: int, data: PointData, previous: Previous) -> Floats:
    """The previous coefficients. But a young point's are mostly its group's, and would make that look more alike."""
    known = previous.model.points[point]
    if known["fitted"] and not known["young"]:
        return previous.model.coefficients[point, EXPECTED] / data.scale
    due = previous.tuning_due(point, EXPECTED, data.daily)
    return fit_alone(data.daily, previous.prior, None if due else previous.tuning["noise"][point, EXPECTED])
