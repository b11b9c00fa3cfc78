"""What a refit takes over from the fit before it, and when it must not. See "Refits" in docs/equations.md.

A month's readings change a point's offset, change its coefficients little, and hardly change its tuning: the noise,
the ensemble's weights and the band's inflation, which take most of a fit's time. So each is found at its own pace.
"""

import numpy as np
from numpy.typing import NDArray

from dammodels.compiled import compiled
from dammodels.data import Floats, Indices, Loads, Mask, Moments
from dammodels.design.terms import PRIOR_VARIANCE
from dammodels.fit.assembly import YOUNG_DAYS
from dammodels.fit.default.ensemble import MEMBERS
from dammodels.fit.default.pooling import DIRECTIONS
from dammodels.fit.default.regression import Prior
from dammodels.fit.inputs import BASELINE_DAYS, FEWEST_ROWS, Daily, SiteData
from dammodels.forecast.forecaster import Forecaster, Tensors
from dammodels.forecast.parameters import BASELINE, EXPECTED, HORIZONS, NEXT
from dammodels.statespace.model import NOISE_WIDTH, rescaled

# A point's coefficients are fitted once in so many days, and when its record has grown by this factor.
FIT_DAYS, FIT_GROWTH = 120, 1.25
# Until the baseline has seen every season, they are also fitted when its rows have grown by this factor.
YOUNG_GROWTH = 1.12
# The same for the tuning of each of its models.
TUNE_DAYS, TUNE_GROWTH = 720, 2.0
# Points take turns, a shift of this many days apart, so that each refit does about the same work.
SHIFT_DAYS = 30
# Coefficients are kept only if today's terms reproduce them to this share of the variance of their errors.
MOST_MISFIT = 0.01
# Changes are looked for so far back. Days leave the window soon after that, which is no reason to start afresh.
CHECKED_DAYS = 3400
# Enough moments to tell how the terms vary together.
SAMPLE = 500

# What is remembered of a point's last fit. All zeros is "none".
LAST_FIT = np.dtype(
    [
        ("day", "f8"),  # the site's latest day then
        ("last", "f8"),  # the time of the point's last row
        ("baseline_until", "f8"),
        ("checksum", "u8"),  # of the readings, loads and breaks that it was fitted on
        ("reliability", "f8"),  # as in `pooling`
        ("band", "f8", (2, len(HORIZONS))),  # the variances of EXPECTED and BASELINE, before `assembly` adds to them
    ]
)


def _tuning(terms: int) -> np.dtype[np.void]:
    """What is remembered of each of a point's three models."""
    return np.dtype(
        [
            ("tuned", "f8"),  # the time of its last row when it was last tuned, or 0
            ("end", "f8"),  # the same when it was last fitted
            ("variance", "f8"),  # these are as in `regression.Fit`, but σ² is in the point's unit squared
            ("noise", "f8", NOISE_WIDTH),
            ("effective_terms", "f4"),
            ("shrinkage", "f4", terms + 1 + DIRECTIONS),  # α over its initial value
            ("member_weight", "f4", MEMBERS),  # the rest are for the months ahead: see `ensemble` and `band`
            ("member_variance", "f4", MEMBERS),
            ("far_inflation", "f4"),
            ("far_offset", "f8", len(HORIZONS)),  # from `end`, in the point's unit: see `ensemble.handed_over`
            ("near_offset", "f8", len(HORIZONS)),
        ],
        align=True,
    )


class Previous:
    """The previous fit, by today's points and in today's terms. Fitting a point brings its records up to date.

    A point that is new, or for which anything that it was fitted on has changed, has no previous fit.
    """

    def __init__(self, site: SiteData, model: Forecaster | None, rows: Indices | None) -> None:
        """`rows` has each point's row in `model`, or -1."""
        count, blocks = len(site.facts.quantity), np.ascontiguousarray(site.basis.terms["block"])
        self.prior = Prior(blocks, np.array([PRIOR_VARIANCE[block] for block in blocks]))
        read = np.flatnonzero(np.bincount(site.daily.moment))
        self.sample = read[:: -1 - len(read) // SAMPLE]
        self.model = Forecaster.blank(site.basis, count)
        self.fits, self.tuning = np.zeros(count, LAST_FIT), np.zeros((count, 3), _tuning(len(blocks)))
        self._site, self._today = site, float(site.loads.start + len(site.loads.daily) - 1)
        self._load_sums, self._reproduced = _load_checksums(site.loads), np.zeros(count, bool)
        if model is not None and rows is not None:
            self._take_over(model, rows)

    def tensors(self) -> Tensors:
        tables = self.fits, self.tuning
        return {name: np.ascontiguousarray(table[name]) for table in tables for name in table.dtype.names or ()}

    def keepable(self) -> Mask:
        """The points whose coefficients are not yet due to be fitted."""
        daily, fits, known = self._site.daily, self.fits, self.model.points
        first, last = (daily.moments.time[daily.moment.take(at, mode="clip")] for at in (daily.start, daily.start - 1))
        first, last = first[:-1], last[1:]
        until, before = (
            np.minimum(self._site.facts.baseline_until, last),
            np.minimum(fits["baseline_until"], fits["last"]),
        )
        due = _turn_came(np.arange(len(fits)), fits["day"], self._today, FIT_DAYS)
        due |= last - first >= FIT_GROWTH * (fits["last"] - first)
        due |= (before - first < YOUNG_DAYS) & (until - first >= YOUNG_GROWTH * (before - first).clip(BASELINE_DAYS))
        # The alarm rules hold a baseline back while a point drifts, and then let it catch up.
        due |= (until < before) | (until > before + FIT_DAYS)
        return (fits["day"] > 0) & self._reproduced & ~known["young"] & ~due

    def tuning_due(self, point: int, which: int, daily: Daily) -> bool:
        """Whether one of the point's models, whose rows are now `daily`, is to be tuned as if it were new."""
        tuned, end = self.tuning[["tuned", "end"]].item(point, which)
        first, last = daily.time.item(0), daily.time.item(-1)
        # A baseline that has gone back must forget the rows that it has lost.
        if not tuned or last < end or last - first >= TUNE_GROWTH * (tuned - first):
            return True
        return last - first > TUNE_DAYS and bool(_turn_came(point, tuned, last, TUNE_DAYS))

    def note_fitted(self, points: Indices) -> None:
        fits, daily = self.fits, self._site.daily
        fits["day"][points], fits["baseline_until"][points] = self._today, self._site.facts.baseline_until[points]
        fits["last"][points] = daily.moments.time[daily.moment[daily.start[points + 1] - 1]]
        fits["checksum"][points] = self._checksums(points)

    def _take_over(self, model: Forecaster, rows: Indices) -> None:
        # The last rows of a point that is no longer read leave the window unchecked, and its model goes with them.
        points = np.flatnonzero((rows >= 0) & (np.diff(self._site.daily.start) >= FEWEST_ROWS))
        points = points[model.fitted[rows[points]]]
        # Another release may have remembered other things, or nothing. Its coefficients are still a start.
        shapes = {name: tensor.shape[1:] for name, tensor in self.tensors().items()}
        same_terms = np.array_equal(model.basis.terms, self._site.basis.terms)
        if same_terms and shapes == {name: tensor.shape[1:] for name, tensor in model.tuning.items()}:
            for name, tensor in model.tuning.items():
                (self.fits if name in (LAST_FIT.names or ()) else self.tuning)[name][points] = tensor[rows[points]]
            changed = self.fits["checksum"][points] != self._checksums(points)
            self.fits[points[changed]], self.tuning[points[changed]] = 0, 0
            points = points[~changed]
        if len(points):
            self._translate(model, points, rows[points])

    def _translate(self, model: Forecaster, points: Indices, rows: Indices) -> None:
        """The terms differ a little from fit to fit, since the loads are scaled by their range so far.

        So the coefficients are carried over by a regression of the old terms on the new.
        """
        site, (_, coefficients, curves, known, _) = self._site, self.model
        moments = Moments(*(column[self.sample] for column in site.daily.moments))
        old, new = model.basis.design(model.lags(site.loads), moments).terms, site.design.terms[self.sample]
        centred = new - new.mean(axis=0)
        translation = np.linalg.solve(centred.T @ centred + np.diag(1e-4 / self.prior.variance), centred.T @ old)
        left, before = old - new @ translation, model.coefficients[rows]
        constant = left.mean(axis=0)
        coefficients[points] = before @ translation.T
        known[points], curves[points] = model.points[rows], model.curves[rows]
        curves["offset"][points] += (before[:, [EXPECTED, BASELINE]] @ constant)[:, :, None]
        for name in "far_offset", "near_offset":
            self.tuning[name][points] += (before @ constant)[:, :, None]
        # Without what `Assembly.finished` adds.
        curves["variance"][points], tuning = self.fits["band"][points], self.tuning[points, NEXT]
        known["noise"][points] = rescaled(tuning["noise"], tuning["variance"][:, None])
        for end in "lowest", "highest":
            curves[end][points] = site.basis.rescaled_level(curves[end][points], model.basis)
        misfit = np.vecdot(before @ ((left - constant).T @ left / len(left)), before)
        variance = self.fits["band"][points, :, 0][:, [EXPECTED, BASELINE, EXPECTED]] + known["floor"][points, None]
        self._reproduced[points] = (misfit <= MOST_MISFIT * variance).all(axis=1)

    def _checksums(self, points: Indices) -> NDArray[np.uint64]:
        """Of what the points have now on the days of their last fits, less the day that was still being read."""
        site, day = self._site, self.fits["day"][points]
        since = day - CHECKED_DAYS
        until = np.clip(self.fits["last"][points] // 1 + 1, since, day)
        first, last = (
            self._load_sums.take((end - site.loads.start).astype(int), mode="clip") for end in (since, until)
        )
        breaks = np.array([hash(tuple(site.facts.breaks[point].tolist())) for point in points], np.int64)
        breaks += site.facts.drifted[points]
        daily, seeds = site.daily, last - first + breaks.view(np.uint64)
        return _hashes(daily.moments.time, daily.start, daily.moment, daily.value, points, since, until, seeds)


def _turn_came(point: Indices | int, before: Floats | float, now: float, every: int) -> Mask:
    """Whether a point's turn, which comes `every` so many days, came between two times."""
    shift = point * SHIFT_DAYS % every
    return np.not_equal((before + shift) // every, (now + shift) // every)


def _load_checksums(loads: Loads) -> NDArray[np.uint64]:
    """(days + 1,): a checksum of the loads before each day. That of a span is the difference of its ends'."""
    daily = np.ascontiguousarray(loads.daily, np.float64)
    bits = np.where(np.isnan(daily), 0, daily.view(np.uint64) + np.uint64(1))
    cell = (loads.start + np.arange(len(daily)))[:, None] * daily.shape[1] + np.arange(daily.shape[1])
    mixed = (bits ^ bits >> np.uint64(32)) * (2 * cell + 1).view(np.uint64)
    return np.concatenate([np.zeros(1, np.uint64), mixed.sum(axis=1).cumsum()])


@compiled()
def _hashes(
    times: Floats,
    start: Indices,
    moment: Indices,
    value: Floats,
    points: Indices,
    since: Floats,
    until: Floats,
    seeds: NDArray[np.uint64],
) -> NDArray[np.uint64]:
    """Each point's seed, hashed with its rows from `since` to before `until`. The first arguments are a `Panel`'s."""
    hashes, time_bits, value_bits = seeds.copy(), times.view(np.uint64), value.view(np.uint64)
    for n in range(len(points)):
        for row in range(start[points[n]], start[points[n] + 1]):
            if since[n] <= times[moment[row]] < until[n]:
                for bits in time_bits[moment[row]], value_bits[row]:
                    mixed = (hashes[n] ^ bits) * np.uint64(0x9E3779B97F4A7C15)
                    hashes[n] = mixed ^ mixed >> np.uint64(32)
    return hashes
