"""Weighing a new model version against the one in use, and saying what it changes."""

import numpy as np

from damstream.alarms import Scored, SiteAlarms
from damstream.clock import rfc3339
from damstream.engine.history import load_channels
from damstream.engine.version import Version
from damstream.types.commands import Answer
from damstream.types.flags import KEPT_FROM_FITS
from damstream.types.records import Membership
from damstream.types.site import Site

# A new version has seen these readings and the old one has not seen all, so a sound one is seldom worse at all.
_WORSE = 1.5


def objection(before: Scored, after: Scored) -> str | None:
    """Why the version that scored `after` should not replace the one that scored the same readings `before`."""
    fair = np.isfinite(before.expected) & (before.flags & KEPT_FROM_FITS == 0)
    if not fair.any():
        return None
    channel, floor = before.channel[fair], before.sd[fair] / 2  # errors well inside the band are no reason to refuse

    def error(scored: Scored) -> np.ndarray:
        misses = np.nan_to_num(np.abs(scored.value - scored.expected)[fair], nan=np.inf)
        return np.bincount(channel, np.maximum(misses, floor))[np.unique(channel)]

    ratio = float(np.median(error(after) / error(before)))
    if ratio <= _WORSE:
        return None
    return (
        f"A new model was not taken up: on the latest readings its error was {ratio:.1f} times that of the one in use."
    )


def changes_the_model(old: Site, new: Site) -> bool:
    def inputs(site: Site) -> object:
        points = {(point.id, point.quantity, point.position, point.resolution) for point in site.points}
        return site.structure, site.model, load_channels(site), points

    return inputs(old) != inputs(new)


def memberships(site: Site, old: Version | None, new: Version) -> list[Membership]:
    """Every point's region after a regrouping; after a mere refit, only those that are new."""
    before = dict(zip(old.points, old.regions.label.tolist(), strict=True)) if old else {}
    regrouped, time = not old or old.origin.grouped != new.origin.grouped, rfc3339(new.time)
    records = []
    for point, region, probability in zip(new.points, *(c.tolist() for c in new.regions[1:3]), strict=True):
        was = before.get(point, -1)
        if region >= 0 and (regrouped or was != region):
            moved_from = was if was not in (-1, region) else None
            records.append(Membership(site.id, time, point, region, probability, new.number, moved_from))
    return records


def history_answer(id: str, version: Version, alarms: SiteAlarms) -> Answer:
    fitted = version.forecaster.fitted
    if not fitted.any():
        return Answer(id, False, "The history is stored, but it is too short to fit any point; send more of it.")
    detail = {"model": version.number, "departures": version.origin.departures, "breaches": alarms.breaches()}
    return Answer(id, True, f"Model {version.number} is in use for {fitted.sum()} of {len(fitted)} points.", detail)
