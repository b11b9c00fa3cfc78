"""One refresh shared with a second process. Who does what depends on timing, but the result does not.

While the second process regroups, this one fits the points in their previous groups, most of which will stand. Then
the two take the remaining points from opposite ends, until they meet.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from importlib import import_module
from itertools import islice, zip_longest

from dammodels.fit.default.groups import PointRows, PointTask, SiteFit
from damstream.engine.version import Regions
from damstream.refresh.second_process import SecondProcess

_FEWEST_TASKS = 3  # fewer are done by the time that they have been handed over


class SharedRefresh:
    def __init__(self, second: SecondProcess | None, regroup: Callable[[], Regions]) -> None:
        self._second, self._regroup, self._elsewhere = second or SecondProcess(), regroup, False
        self._drawn: list[Regions] = []

    def start_regrouping(self, *, wait: bool) -> None:
        """Without this, or if the second process is busy and not worth the `wait`, the regions are drawn here."""
        self._elsewhere = self._second.start(partial(_once, self._regroup), wait=wait)

    @cached_property
    def regions(self) -> Regions:
        if self._elsewhere:
            self._drawn += self._second.results(wait=True)
        return self._drawn[0] if self._drawn else self._regroup()

    def fit_points(self, fit: SiteFit) -> dict[PointTask, PointRows]:
        """A `Scheduler`. The regions in the fit's facts are only a guess."""
        second, done = self._second, {}
        with suppress(Exception):  # it counts only if it recurs in the true groups
            for task in fit.tasks() if self._elsewhere else ():
                self._drawn += second.results()
                if not second.busy:
                    break
                done[task] = fit.run(task)
        tasks = fit.tasks(self.regions.label)
        left = [task for task in tasks if task not in done]
        shared = len(left) >= _FEWEST_TASKS and second.start(partial(_each, fit, left[::-1]))
        try:
            for task, following in zip_longest(left, left[1:]):
                if shared:
                    done.update(second.results())
                if following in done and task not in done:  # the second process has begun it
                    done.update(islice(second.results(wait=True), 1))
                if task in done:
                    break
                done[task] = fit.run(task)
        finally:
            if shared:
                second.stop()
        return {task: done[task] for task in tasks}


def prepare(second: SecondProcess, *, trains: bool) -> None:
    """Have it import the slow libraries while this process makes a start."""
    modules = ["scipy.cluster.hierarchy", "scipy.optimize", *["dammodels.regions.tsda"] * trains]
    second.start(partial(_import, modules))


def _import(modules: Sequence[str]) -> list[object]:
    for module in modules:
        import_module(module)
    return []


def _once(function: Callable[[], Regions]) -> list[Regions]:
    return [function()]


def _each(fit: SiteFit, tasks: Sequence[PointTask]) -> Iterator[tuple[PointTask, PointRows]]:
    return ((task, fit.run(task)) for task in tasks)
