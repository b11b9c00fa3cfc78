"""Limits the harm of an exception in the engine to the input that caused it.

Were the process to end instead, each worker in turn would take the partition over, read the same input and end too.
"""

import logging
import math
from collections.abc import Callable
from functools import partial

import numpy as np

from damstream.clock import rfc3339
from damstream.engine import Engine, Output
from damstream.intake.rejections import as_json
from damstream.service.health import Health
from damstream.service.receipts import Taken
from damstream.service.transaction import Transaction
from damstream.state import DamagedState
from damstream.store import StoreError
from damstream.types.readings import Outcome, Readings, Status
from damstream.types.records import Rejection
from damstream.types.site import Site

log = logging.getLogger(__name__)

# Each failure costs a load of the site. These are enough to find two readings in the largest batch.
_MOST_FAILURES = 36


class FaultIsolation:
    """Makes every call that changes an engine, on the engine thread. `load` gives an engine as of its last commit."""

    def __init__(self, engines: dict[str, Engine], load: Callable[[Site], Engine], health: Health) -> None:
        self._engines, self._load, self._health = engines, load, health

    def attempt(self, site: str, transaction: Transaction, call: Callable[[Engine], Output | None]) -> str | None:
        """Add the call's output to the transaction. If it fails, undo it and say why."""
        try:
            output = call(self._engines[site])
        except (MemoryError, OSError, StoreError):
            raise  # not the input's doing, so it will pass later
        except DamagedState as error:
            raise DamagedState(site, error.reason, error.fix) from error
        except Exception as error:
            why = f"{type(error).__name__}: {error}"[:200]
            if "engine_fault" not in self._health.warnings:
                log.exception("%s: the engine failed", site)
            self._health.warn(
                "engine_fault",
                f"The engine failed at {site} ({why}), and what tripped it was set aside: see the rejected input. "
                "Please report this, with the traceback in the log",
                site,
            )
        else:
            transaction.calls[site].append(call)
            transaction.add(site, output or Output())
            return None
        # The engine may be half changed. It is deterministic, so a new one can be brought to where it was.
        engine = self._engines[site] = self._load(self._engines[site].site)
        for earlier in transaction.calls[site]:
            earlier(engine)
        return why

    def step(self, site: str, transaction: Transaction, readings: Readings, *, history: bool, source: str) -> Taken:
        """Take readings in. Those that trip a fault are found by halving, and rejected."""
        outcomes, rejected_before = np.full(readings.size, Outcome.REJECTED, np.uint8), len(transaction.rejected)
        parts, failures = [np.arange(readings.size)], 0  # each part is some of the readings' rows
        failing: set[int] = set()  # the channels whose latest reading tripped it
        while parts:
            rows = parts.pop()
            part = readings.take(rows) if failures else readings
            call = partial(Engine.step, readings=part, now=transaction.now, history=history, source=source)
            if (why := self.attempt(site, transaction, call)) is None:
                if (found := transaction.outputs[site][-1].outcomes) is not None:
                    outcomes[rows] = found
                failing = {channel for channel in failing if channel not in part.channel}
                continue
            failures += 1
            if part.size > 1 and failures < _MOST_FAILURES:
                parts += rows[part.size // 2 :], rows[: part.size // 2]
                continue
            if part.size == 1:
                channel = int(part.channel[0])
                if channel in failing:  # a point that always trips it must not use up the search for the others
                    rows = np.concatenate([rows, *parts[::-1]])
                    part = readings.take(rows[readings.channel[rows] == channel])
                    parts = [each[readings.channel[each] != channel] for each in parts]
                failing.add(channel)
            message = (
                f"The service failed on this reading, or on one next to it ({why}). It was checked against its "
                "limits, but not kept: send it again once the fault is mended."
            )
            transaction.rejected += rejections(self._engines[site].site, part, "engine_fault", message)
        return Taken(outcomes, transaction.rejected[rejected_before:])


def rejections(site: Site, readings: Readings, reason: str, message: str) -> list[Rejection]:
    """Reject readings that are not at fault themselves. The records keep their values, which can be trusted."""
    found = []
    for channel, time, value, status in zip(*(column.tolist() for column in readings[:4]), strict=True):
        point, when, known = site.channels[channel].id, rfc3339(time), None if math.isnan(value) else value
        given = as_json(site.id, point, when, known)
        found.append(Rejection(site.id, reason, "engine", given, message, point, when, known, status == Status.DRY))
    return found
