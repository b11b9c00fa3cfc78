"""Whether a model still fits its own past once the record has changed, and if not, which of the two is at fault."""

from typing import NamedTuple

import numpy as np

from dammodels.data import Floats, Indices
from damstream.alarms.rules.residual import OUTSIDE
from damstream.clock import DAY, NEVER, YEAR
from damstream.engine.history import outside
from damstream.engine.marks import CHANGED, MODEL, OWN, RECALIBRATED, REPLACED
from damstream.engine.pipeline import Pipeline
from damstream.engine.rings import DAYS
from damstream.types.flags import CORRECTED, HISTORY, LATE
from damstream.types.readings import Status
from damstream.types.revisions import Rows

# A model misfits if it misses half of the readings of its last two years by this many standard deviations, where a
# sound one would by 0.67.
_MISFIT, _FITTED, _SAMPLE = 1.25, 2 * YEAR, 200
_STILL_FITS = 0.65  # the share within `_MISFIT`: between a sound model's 0.79 and a misfit's half
_FEWEST = 3  # readings, for a median or a new zero
_NEARLY_ALL = 0.9  # of a record: a new gain leaves the readings near zero as they were


class Misfits(NamedTuple):
    """What a change of the record has done to some points."""

    outdated: list[int]  # their models are to be fitted afresh
    departed: set[int]  # perhaps years ago: these are judged from where the change begins
    onsets: dict[int, int]  # when each one's model begins to miss, which may be later than the change begins


def misfits(pipeline: Pipeline, read_whole: Indices, channels: Indices, rows: Rows) -> Misfits:
    """`rows` are these marked channels' readings, by channel and time; for those `read_whole`, from the first."""
    found, version = Misfits([], set(), {}), pipeline.scorer.version
    marks, whole = pipeline.marks.rows[channels], set(read_whole.tolist())
    if not version:
        return found
    concerned = (pipeline.scorer.model[channels] > 0) & (marks["why"] & MODEL == 0) & (marks["start"] <= version.time)
    for channel, mark in zip(channels[concerned].tolist(), marks[concerned], strict=True):
        if not (mark["why"] & REPLACED or channel in whole):
            continue
        own = rows[slice(*np.searchsorted(rows["channel"], [channel, channel + 1]))]
        own = own[own["status"] == Status.MEASURED]
        if mark["why"] & REPLACED:
            if np.count_nonzero(own["time"] >= mark["start"]) >= _FEWEST:
                found.outdated.append(channel)
            continue
        fit, point = pipeline.alarms.fit_restrictions(pipeline.status.watermark), pipeline.state.channels[channel]
        own = own[outside(own["time"], fit.excluded.get(point, ()))]
        own = own[own["time"] >= max(fit.breaks.get(point, ()), default=NEVER)]
        recent, own = own[own["time"] >= version.time - DAYS * DAY], own[own["time"] <= version.time]
        start = int(mark["start"])
        if not _misfits(pipeline, own[own["time"] >= version.time - _FITTED], mark["start"], mark["end"]):
            if _departs(pipeline, own[(own["time"] >= mark["start"]) & (own["time"] <= mark["end"])]):
                found.departed.add(channel)
            if mark["why"] & OWN and np.count_nonzero(own["time"] >= start) >= _FEWEST:
                found.onsets[channel] = _onset(pipeline, own, start)
            continue
        onset = start if mark["why"] & RECALIBRATED else _onset(pipeline, own, start)
        if np.mean(own["time"] >= onset) >= _NEARLY_ALL or _step_is_gone(pipeline, own, start):
            found.outdated.append(channel)
            if mark["why"] & CHANGED and (since := _departing_since(pipeline, recent)):
                pipeline.alarms.past.exclude(point, since, int(recent["time"][-1]))
        else:
            found.departed.add(channel)
            found.onsets[channel] = onset
    return found


def _misfits(pipeline: Pipeline, rows: Rows, start: int, end: int) -> bool:
    rows = rows[:: len(rows) // _SAMPLE + 1]
    if len(rows) < _FEWEST or np.mean((rows["time"] >= start) & (rows["time"] <= end)) < 0.5:
        return False
    return bool(np.mean(abs(_scores(pipeline, rows)) > _MISFIT) > 0.5)


def _onset(pipeline: Pipeline, rows: Rows, start: int) -> int:
    """When the model begins to miss. A corrected file may differ from `start` on by no more than its rounding."""
    rows = rows[rows["time"] >= max(start, rows["time"][-1] - DAYS * DAY)]  # the loads' windows go back no further
    rows = rows[:: len(rows) // (10 * _SAMPLE) + 1]
    fit_so_far = np.cumsum((abs(_scores(pipeline, rows)) <= _MISFIT) - _STILL_FITS)
    return int(rows["time"][fit_so_far.argmax()]) + 1 if fit_so_far.max() > 0 else start


def _departs(pipeline: Pipeline, rows: Rows) -> bool:
    """Whether several of the readings that came late or were corrected are far from the model."""
    rows = rows[(rows["flags"] & (LATE | CORRECTED) != 0) & (rows["flags"] & HISTORY == 0)]
    rows = rows[:: len(rows) // (10 * _SAMPLE) + 1]
    return len(rows) >= _FEWEST and int(np.count_nonzero(abs(_scores(pipeline, rows)) > OUTSIDE)) >= _FEWEST


def _departing_since(pipeline: Pipeline, rows: Rows) -> int | None:
    """When the readings left the outdated model for good, apart from its offset. The fresh fit must not learn that."""
    rows = rows[:: -1 - len(rows) // (100 * _SAMPLE)][::-1]
    residual, sd = _residuals(pipeline, rows)
    early = slice(len(rows) // 3 + 1)
    apart = abs(residual - np.median(residual[early])) / sd
    # A new gain scatters them all, and then says nothing.
    near = np.flatnonzero(apart <= OUTSIDE * max(np.median(apart[early]), 1.0))
    return int(rows["time"][near[-1] + 1]) if len(near) and near[-1] + 1 < len(rows) else None


def _step_is_gone(pipeline: Pipeline, rows: Rows, start: int) -> bool:
    """Whether the model misses alike on both sides of where the change begins, as if it had learned a step there."""
    if not (before := int(rows["time"].searchsorted(start))):
        return False
    earlier, later = (
        np.median(_scores(pipeline, part)) for part in (rows[:before][-_FEWEST:], rows[before : before + _FEWEST])
    )
    return bool(abs(later) > 2 * _MISFIT and abs(later - earlier) < abs(later) / 2)


def _scores(pipeline: Pipeline, rows: Rows) -> Floats:
    residual, sd = _residuals(pipeline, rows)
    return residual / sd


def _residuals(pipeline: Pipeline, rows: Rows) -> tuple[Floats, Floats]:
    """One point's residuals under the model in use, and their standard deviations."""
    scorer, rows = pipeline.scorer, rows.copy()
    assert scorer.version
    rows["flags"] = LATE  # so that the filter does not move
    scored = scorer.score(rows, pipeline.filters)
    # Loads that are far out of range widen the band, and must not excuse the model.
    sd = np.fmin(scored.sd, 3 * scorer.version.forecaster.rmse[scorer.row[rows["channel"][0]]])
    return scored.value - scored.expected, sd
