"""Many formulas as arrays. Those of one shape are worked out together."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dammodels.data import Floats, Indices
from damstream.formulas.evaluation import DRY, Term, evaluate
from damstream.formulas.resolving import Resolved
from damstream.types.readings import Status
from damstream.types.site import Point, Site


class FormulaColumns:
    """Formula `f` gives `channel[f]` from the channels `inputs[start[f]:start[f + 1]]`.

    Channel `c` is an input of the formulas `readers[first_reader[c]:first_reader[c + 1]]`.
    """

    def __init__(self, formulas: Sequence[Resolved], channels: int) -> None:
        shapes: dict[Term, int] = {}
        self.channel = np.array([each.channel for each in formulas], np.int32)
        self.sizes = np.array([len(each.inputs) for each in formulas], np.int64)
        self.start = np.append(0, self.sizes.cumsum())
        self.inputs = np.array([channel for each in formulas for channel in each.inputs], np.int32)
        self.owner = np.repeat(np.arange(len(formulas)), self.sizes)  # of each of `inputs`
        self.readers = self.owner[np.argsort(self.inputs, kind="stable")]
        self.first_reader = np.append(0, np.bincount(self.inputs, minlength=channels).cumsum())
        self.number = np.full(channels, -1)  # of each channel's formula
        self.number[self.channel] = np.arange(len(formulas))
        self._shape = np.array([shapes.setdefault(each.shape, len(shapes)) for each in formulas])
        self._shapes, self._row = list(shapes), np.zeros(len(formulas), np.int64)
        self._numbers = []  # for each shape, (places, formulas)
        for own in _groups(self._shape):
            self._row[own] = np.arange(len(own))
            self._numbers.append(np.array([formulas[each].numbers for each in own], float).T.copy())

    def slots(self, formula: Indices) -> tuple[Indices, Indices]:
        """For each input of each of these formulas: its formula's index among them, and its own in `inputs`."""
        return spans(self.start[formula], self.sizes[formula])

    def evaluate(self, formula: Indices, given: Floats) -> tuple[Floats, NDArray[np.bool_]]:
        """See `evaluation.evaluate`. `given` has the values of the `slots` of these formulas."""
        value, outside, sizes = np.empty(len(formula)), np.empty(len(formula), bool), self.sizes[formula]
        if len(self._shapes) == 1 and len(formula):
            inputs = given.reshape(len(formula), sizes[0]).T
            return evaluate(self._shapes[0], inputs, self._numbers[0].take(self._row[formula], 1))
        first = sizes.cumsum() - sizes
        for rows in _groups(self._shape[formula]):
            shape, inputs = self._shape[formula[rows[0]]], given[first[rows] + np.arange(sizes[rows[0]])[:, None]]
            numbers = self._numbers[shape].take(self._row[formula[rows]], 1)
            value[rows], outside[rows] = evaluate(self._shapes[shape], inputs, numbers)
        return value, outside


class InputValues:
    """What readings are to a formula."""

    def __init__(self, site: Site) -> None:
        self.derived = np.array([each.formula is not None for each in site.channels])
        self._dry = np.array(
            [0 if isinstance(c, Point) and c.quantity == "flow" else DRY for c in site.channels], float
        )

    def of(self, channel: NDArray[np.int32], value: Floats, status: NDArray[np.uint8]) -> tuple[Floats, NDArray]:
        """Their values, and which count as readings. A derived one with no value does, to pass its fault on."""
        if not np.count_nonzero(status):
            return value, np.ones(len(value), bool)
        counts = (status != Status.VOID) & ((status != Status.NOT_READ) | self.derived[channel])
        return np.select([status == Status.MEASURED, status == Status.DRY], [value, self._dry[channel]], np.nan), counts


def spans(start: Indices, sizes: Indices) -> tuple[Indices, Indices]:
    """Each span's index as often as its size says, and beside them a count from its start."""
    index = np.repeat(np.arange(len(sizes)), sizes)
    return index, np.arange(len(index)) + (start - sizes.cumsum() + sizes)[index]


def _groups(keys: Indices) -> list[Indices]:
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else []
