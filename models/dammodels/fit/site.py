"""Fit every point of a site, group by group."""

from collections.abc import Iterator

import numpy as np

from dammodels.data import Floats, Indices, Loads, Moments, Panel
from dammodels.design.basis import Part
from dammodels.design.terms import USUAL, default_basis, paper_basis
from dammodels.fit import paper
from dammodels.fit.assembly import Assembly
from dammodels.fit.point import PointModel, fit_alone, fit_point
from dammodels.fit.pooling import Pool, trust_in
from dammodels.fit.record import Record
from dammodels.fit.regression import Prior
from dammodels.fit.site_record import Facts, SiteRecord
from dammodels.forecast.forecaster import Forecaster
from dammodels.forecast.parameters import EXPECTED

__all__ = ["Facts", "fit"]

Models = Iterator[tuple[int, Record, PointModel]]
# Enough moments to tell how the terms vary together.
SAMPLE = 500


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
    """Fit on `daily`, which has at most one row a day and point. `recent` has the latest readings as they were read.

    A `previous` model of the same loads, with each point's row in it or -1, saves the first of two passes.
    """
    times = daily.time if len(daily.value) else np.array([float(loads.start)])
    basis = paper_basis(loads, times.min(), structure) if pipeline == "paper" else default_basis(loads, times.max())
    site = SiteRecord(basis, loads, daily, recent, facts)
    assembly = Assembly(site, structure)
    if site.groups():
        for model in _paper_models(site) if pipeline == "paper" else _pooled_models(site, previous, previous_rows):
            assembly.add(*model)
    return assembly.forecaster


def _pooled_models(site: SiteRecord, previous: Forecaster | None, previous_rows: Indices | None) -> Models:
    """Fit each point roughly and alone, to learn what its group is like; then fit it in earnest, given the others."""
    table = site.basis.terms
    prior = Prior(np.ascontiguousarray(table["block"]), np.array([USUAL[block] for block in table["block"]]))
    # Damage is not shared: a neighbour's drift must not become what is expected of this point.
    shared = table["part"] != Part.IRREVERSIBLE
    read = np.unique(site.daily.moment)
    sample = read[:: 1 + len(read) // SAMPLE]
    metric = np.cov(site.design.terms[sample], rowvar=False)
    known = {} if previous is None or previous_rows is None else _recalled(site, prior, sample, previous, previous_rows)

    for group in site.groups():
        # Each record is built twice, since those of a large group would fill the memory.
        rough, trust = np.empty((len(group), len(table))), np.empty(len(group))
        for member, point in enumerate(group):
            record = site.record(point)
            rough[member] = known[point] / record.scale if point in known else fit_alone(record, prior)
            trust[member] = trust_in(record.daily, rough[member])
        pool = Pool(rough, trust, metric, shared)
        for member, point in enumerate(group):
            record = site.record(point).doubting(site.design, rough[member])
            kinship, rows = pool.kinship(member, record.daily), site.baseline_rows(point, record.daily)
            yield point, record, fit_point(record, rough[member], kinship, kinship.prior(prior, shared), rows)


def _recalled(
    site: SiteRecord, prior: Prior, sample: Indices, previous: Forecaster, rows: Indices
) -> dict[int, Floats]:
    """Grown points' coefficients in the previous model, whose terms were scaled a little differently from today's."""
    moments = Moments(*(column[sample] for column in site.daily.moments))
    old, new = previous.basis.design(previous.lags(site.loads), moments).terms, site.design.terms[sample]
    new = new - new.mean(axis=0)
    translation = np.linalg.solve(new.T @ new + np.diag(1e-4 / prior.usual), new.T @ old)
    grown = previous.fitted & ~previous.points["young"]
    return {
        point: translation @ previous.coefficients[row, EXPECTED]
        for point, row in enumerate(rows.tolist())
        if row >= 0 and grown[row]
    }


def _paper_models(site: SiteRecord) -> Models:
    for group in site.groups():
        records = {point: record for point in group if paper.is_determined((record := site.record(point)).daily)}
        if records:
            rows = [site.baseline_rows(point, record.daily) for point, record in records.items()]
            yield from zip(records, records.values(), paper.fit_group(list(records.values()), rows), strict=True)
