"""Draw a site's regions from its history, by the method that its site file names."""

import numpy as np

from dammodels import hst
from dammodels.regions.features import needs_network
from dammodels.regions.methods import CLUSTERINGS
from dammodels.regions.partition import Partition, Survey, extend, partition
from dammodels.regions.series import window
from damstream.engine.history import History
from damstream.engine.version import Regions
from damstream.types.site import Site


def regroup(site: Site, history: History, previous: Regions | None, *, full: bool) -> Regions:
    """Redraw the regions if `full`. Otherwise only place the points that are new, or were too young to shape them."""
    ids, method = tuple(point.id for point in site.points), method_of(site)
    current = carried_over(previous, ids)
    if full or method in ("one", "none") or not current.core.any():
        survey = survey_of(site, history, indicators=method == "isodata-gmm")
        count, prior = site.model.region_count, site.model.region_prior
        current = partition(survey, method, count=count, prior=prior, previous=current)
    elif not current.core.all():
        current = extend(survey_of(site, history), current)

    tensors = {"founding": current.core, "next_id": np.array([current.next_id])}  # 0.1.0 stored these names
    if current.weights is not None:
        tensors["weights"] = current.weights
    return Regions(ids, current.label, current.probability, tensors)


def method_of(site: Site) -> str:
    return "isodata-gmm" if site.model.pipeline == "paper" else site.model.regions


def may_train(site: Site, times: int) -> bool:
    """Whether redrawing the regions on readings at so many times may need the autoencoder, and so torch."""
    return method_of(site) in CLUSTERINGS and needs_network(len(site.points), times)


def survey_of(site: Site, history: History, *, indicators: bool = False) -> Survey:
    position = np.array([point.position or (np.nan,) * 3 for point in site.points], float)
    importance = np.array([point.importance for point in site.points])
    survey = Survey(window(history.daily), position, [point.quantity for point in site.points], importance)
    if not indicators:
        return survey
    distance = np.array([point.foundation_distance for point in site.points], float)
    if np.isnan(distance).all():
        distance = position[:, 2]  # scaled to 0..1, elevation is the distance from a level foundation
    ageing, convergence = hst.indicators(history.loads, history.daily, site.structure)
    return survey._replace(indicators=np.column_stack([distance, ageing, convergence]))


def carried_over(previous: Regions | None, ids: tuple[str, ...]) -> Partition:
    """The previous partition in the order of today's points."""
    if previous is None:
        return Partition.blank(len(ids))
    row_of = {point: row for row, point in enumerate(previous.points)}
    rows = [row_of.get(point, -1) for point in ids]  # -1 picks what is appended below
    return Partition(
        np.append(previous.label, -1)[rows],
        np.append(previous.probability, 0.0)[rows],
        np.append(previous.tensors["founding"], False)[rows],
        int(previous.tensors["next_id"][0]),
        previous.tensors.get("weights"),
    )
