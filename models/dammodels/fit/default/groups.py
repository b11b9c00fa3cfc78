"""The default model of every point of a site. A group is the points of one region and quantity."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from dammodels.data import Floats, Indices, Mask
from dammodels.design.basis import Component
from dammodels.fit.assembly import Assembly
from dammodels.fit.default.offset import move_offset
from dammodels.fit.default.point import PointFitter, fit_alone
from dammodels.fit.default.pooling import Pool, reliability
from dammodels.fit.default.previous import Previous
from dammodels.fit.inputs import PointData, SiteData
from dammodels.forecast.forecaster import Forecaster
from dammodels.forecast.parameters import EXPECTED


class PointTask(NamedTuple):
    group: tuple[int, ...]
    point: int


PointRows = list[bytes]  # all that a point's fit writes: its row of each table


class SiteFit:
    """A fit with the offsets moved of the points whose coefficients can be kept, and the others still to be fitted.

    A task changes nothing, and its result depends on no other task and on no region but its `group`. So tasks can be
    run in any order, on a copy in another process, and before the regions are certain.
    """

    def __init__(self, site: SiteData, previous: Previous, assembly: Assembly) -> None:
        self._site, self._previous, self._assembly = site, previous, assembly
        self._kept = kept = previous.keepable()
        for point in np.flatnonzero(kept).tolist():
            kept[point] = move_offset(site, point, previous)
        assembly.keep(np.flatnonzero(kept), previous.model)
        self._metric = np.cov(site.design.terms[previous.sample], rowvar=False)
        self._latest: _RoughGroup | None = None

    def tasks(self, region: Indices | None = None) -> list[PointTask]:
        """Under these regions, or else those of the site's facts. Those of a group are quickest one after another."""
        groups = map(tuple, self._site.groups(region))
        return [PointTask(group, point) for group in groups for point in group if not self._kept[point]]

    def run(self, task: PointTask) -> PointRows:
        if not self._latest or self._latest.points != task.group:
            self._latest = _RoughGroup(self._site, self._previous, task.group, self._kept, self._metric)
        before = self._read(task.point)
        try:
            self._latest.fit(task.point, self._assembly)
            return self._read(task.point)
        finally:
            self._write(task.point, before)

    def finished(self, results: Mapping[PointTask, PointRows]) -> Forecaster:
        for task, rows in results.items():
            self._write(task.point, rows)
        self._previous.note_fitted(np.array([task.point for task in results], np.int64))
        return self._assembly.finished(self._previous.tensors())

    def _rows(self, point: int) -> list[np.ndarray]:
        tables = self._previous.fits, self._previous.tuning, *self._assembly.tables
        return [table[point : point + 1].reshape(-1).view(np.uint8) for table in tables]

    def _read(self, point: int) -> PointRows:
        return [row.tobytes() for row in self._rows(point)]

    def _write(self, point: int, rows: PointRows) -> None:
        for row, data in zip(self._rows(point), rows, strict=True):
            row.data[:] = data


# It gives the result of each of a fit's tasks.
Scheduler = Callable[[SiteFit], Mapping[PointTask, PointRows]]


def in_turn(fit: SiteFit) -> dict[PointTask, PointRows]:
    return {task: fit.run(task) for task in fit.tasks()}


class _RoughGroup:
    """Two passes over a group: rough coefficients for each point, then a full `fit` with a prior from the others."""

    def __init__(self, site: SiteData, previous: Previous, points: tuple[int, ...], kept: Mask, metric: Floats) -> None:
        self.points, self._site, self._previous, group = points, site, previous, list(points)
        # Damage is not shared: a neighbour's drift must not become what is expected of this point.
        self._shared = site.basis.terms["component"] != Component.IRREVERSIBLE
        self._due = {member: site.point(point) for member, point in enumerate(group) if not kept[point]}
        self._rough = previous.model.coefficients[group, EXPECTED] / previous.model.spread[group, None].clip(1e-300)
        self._reliability = previous.fits["reliability"][group]
        for member, data in self._due.items():
            self._rough[member] = _rough(group[member], data, previous)
            self._reliability[member] = reliability(data.daily, self._rough[member])
        self._pool = Pool(self._rough, self._reliability, metric, self._shared, self._due)

    def fit(self, point: int, assembly: Assembly) -> None:
        site, previous, member = self._site, self._previous, self.points.index(point)
        whole, rough = self._due[member], self._rough[member]
        previous.fits["reliability"][point] = self._reliability[member]
        data = whole._replace(daily=whole.daily.with_load_sd(site.design, rough))
        pooling = self._pool.prior_for(member, data.daily)
        fitter = PointFitter(
            point, data, pooling, pooling.prior(previous.prior, self._shared), previous, site.facts.drifted[point]
        )
        assembly.add(point, data, fitter.fit(rough, site.baseline_rows(point, data.daily)))


def _rough(point: int, data: PointData, previous: Previous) -> Floats:
    """The previous coefficients. But a young point's are mostly its group's, and would make that look more alike."""
    known = previous.model.points[point]
    if known["fitted"] and not known["young"]:
        return previous.model.coefficients[point, EXPECTED] / data.scale
    due = previous.tuning_due(point, EXPECTED, data.daily)
    return fit_alone(data.daily, previous.prior, None if due else previous.tuning["noise"][point, EXPECTED])
