"""Telling a sender what became of its readings."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from damstream.clock import rfc3339
from damstream.intake.messages import Decoded, SiteBatch
from damstream.types.readings import Outcome, Readings
from damstream.types.records import Receipt, Rejection
from damstream.types.site import Site

_LISTED = 100  # rejections in a receipt


class Taken(NamedTuple):
    """What a site's engine made of one batch."""

    outcomes: NDArray[np.uint8]  # an `Outcome` for each reading
    rejected: list[Rejection]


def runs(batches: Sequence[SiteBatch]) -> Iterator[list[int]]:
    """The indices of the batches that can share a step: each site's run of live readings, or of history."""
    order = sorted(range(len(batches)), key=lambda index: batches[index].site)
    return (list(run) for _, run in groupby(order, lambda index: (batches[index].site, batches[index].history)))


def share_out(site: Site, taken: Taken, parts: Sequence[Readings]) -> list[Taken]:
    """The outcome of each part of a step's readings."""
    if len(parts) == 1:
        return [taken]
    records = {(each.point, each.time): each for each in taken.rejected}
    shares, ends = [], np.cumsum([part.size for part in parts])
    for part, outcomes in zip(parts, np.split(taken.outcomes, ends[:-1]), strict=True):
        rows = np.flatnonzero(outcomes == Outcome.REJECTED)
        keys = [(site.channels[part.channel[row]].id, rfc3339(int(part.time[row]))) for row in rows]
        shares.append(Taken(outcomes, [records[key] for key in keys if key in records]))
    return shares


def stored(decoded: Decoded, taken: Iterable[Taken]) -> Decoded:
    """One sender's input once its batches have been `taken`, with what the engines rejected among its rejections."""
    batches, rejected, counts = [], list(decoded.rejected), np.zeros(len(Outcome), np.int64)
    for batch, (outcomes, records) in zip(decoded.batches, taken, strict=True):
        counts += np.bincount(outcomes, minlength=len(Outcome))
        rejected += records
        if (kept := outcomes != Outcome.REJECTED).all():
            batches.append(batch)
        elif kept.any():
            batches.append(batch._replace(readings=batch.readings.take(kept), message=batch.message[kept]))
    named = {each.name.lower(): int(counts[each]) for each in Outcome if each != Outcome.REJECTED}
    return decoded._replace(batches=batches, rejected=rejected, outcomes=named)


def receipt(decoded: Decoded) -> Receipt:
    readings = sum(batch.readings.size for batch in decoded.batches)
    return Receipt(readings, len(decoded.rejected) + decoded.unlisted, decoded.rejected[:_LISTED], **decoded.outcomes)
