"""Fit every point of a site."""

import numpy as np

from dammodels.data import Indices, Loads, Panel
from dammodels.design.terms import default_basis, paper_basis
from dammodels.fit import paper
from dammodels.fit.assembly import Assembly
from dammodels.fit.default import groups
from dammodels.fit.default.previous import Previous
from dammodels.fit.inputs import Facts, SiteData
from dammodels.forecast.forecaster import Forecaster

__all__ = ["Facts", "fit"]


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
    scheduler: groups.Scheduler = groups.in_turn,
) -> Forecaster:
    """Fit on `daily`, which has at most one row a day and point. `recent` has the latest readings as they were read.

    `pipeline` is "default" or "paper". A `previous` model of the same loads, with each point's row in it or -1, saves
    most of the default model's work: see `default.previous`. A `scheduler` may spread the rest over several cores.
    """
    times = daily.time if len(daily.value) else np.array([float(loads.start)])
    basis = paper_basis(loads, times.min(), structure) if pipeline == "paper" else default_basis(loads, times.max())
    site = SiteData(basis, loads, daily, recent, facts)
    assembly = Assembly(site, structure)
    if not site.groups():
        return assembly.finished({})
    if pipeline == "paper":
        for fitted in paper.fit_points(site):
            assembly.add(*fitted)
        return assembly.finished({})
    site_fit = groups.SiteFit(site, Previous(site, previous, previous_rows), assembly)
    return site_fit.finished(scheduler(site_fit))
