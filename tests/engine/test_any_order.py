"""Under one model, the order in which readings come, and what was sent before their final values, leave no trace."""

import os

import numpy as np
import pytest
from msgspec.structs import replace

from damstream.archive import open_archive
from damstream.clock import DAY, HOUR
from damstream.engine import rewind_queue
from damstream.formulas.language import quoted
from damstream.formulas.record import with_derived
from damstream.simulate import END, Fault, simulate
from damstream.types.readings import Readings, Status
from damstream.types.site import Bounds, Point
from tests.engine.host import Host, InDatabase

LIVE, NEXT = END - 30 * DAY, END - DAY
SEEDS = int(os.environ.get("TEST_SEEDS", "4"))


class Dam:
    """A step, a limit that is often breached, a rate limit, a spike and dry readings, at three readings a day."""

    def __init__(self, formulas):
        faults = [Fault("step", onset=LIVE + 12 * DAY), Fault("spike", onset=LIVE + 5 * DAY)]
        simulation = simulate(5, 1.5, 4, every="8h", gaps=0.02, faults=faults)
        readings, site = simulation.readings, simulation.site
        *others, limited = site.points
        last = readings.value[(readings.channel == len(site.channels) - 1) & (readings.time >= LIVE)]
        limit, rate = Bounds(warning_high=float(np.median(last))), Bounds(warning_high=float(np.diff(last).std()))
        self.site = replace(site, points=(*others, replace(limited, limit=limit, rate=rate)))
        if formulas:
            self.site = with_formulas(self.site, readings.take(readings.time >= LIVE))
        self.history, self.next = readings.take(readings.time < LIVE), readings.take(readings.time >= NEXT)
        self.live = readings.take((readings.time >= LIVE) & (readings.time < NEXT))
        self.spread = np.array([readings.value[readings.channel == c].std() for c in range(len(site.channels))])
        self.version = Host(self.site).load(self.history).version


def with_formulas(site, live):
    """A total, a point that builds on it and on the level, and limits that follow the level and are often breached."""
    level, *ids = (quoted(each.id) for each in (site.loads[0], *site.points))
    total = Point(id="Total", quantity="total", formula=" + ".join(ids))
    site = replace(site, points=(*site.points, total, Point(id="Ratio", quantity="ratio", formula=f"Total / {level}")))
    live = with_derived(site, live)

    def moving(point):
        own, levels = (live.value[live.channel == channel] for channel in (site.index[point.id], 0))
        bound = f"{np.median(own)} + {own.std() / levels.std()} * ({np.median(levels)} - {level})"
        return replace(point, limit=Bounds(warning_low=bound, critical_high=f"{bound} + {own.std()}"))

    return replace(site, points=(moving(site.points[0]), *site.points[1:-1], moving(site.points[-1])))


@pytest.fixture(scope="module")
def dam():
    return Dam(formulas=False)


@pytest.fixture(scope="module")
def dam_with_formulas():
    return Dam(formulas=True)


@pytest.fixture(params=["sqlite", "postgres"])
def archive(request, tmp_path):
    address = tmp_path / "archive.sqlite" if request.param == "sqlite" else request.getfixturevalue("postgres_url")
    with open_archive(address) as archive:
        yield InDatabase(archive)


def with_values(readings, value, status=Status.MEASURED):
    return Readings.of(readings.channel, readings.time, value, np.full(readings.size, status))


def story(dam, rng):
    """The final readings; and a list of (readings, whether they are history) and voids that ends in them."""
    live = dam.live.take(np.arange(dam.live.size))
    points = np.flatnonzero(live.channel >= len(dam.site.loads))
    for row, status in zip(rng.choice(points, 6, replace=False), [Status.DRY, Status.NOT_READ] * 3, strict=True):
        live.value[row], live.raw[row], live.status[row] = np.nan, np.nan, status
    delay = (
        rng.choice([0, 9 * HOUR, 3 * DAY, 60 * DAY]) * rng.random(live.size) * (rng.random(live.size) < rng.random())
    )
    place = (live.time + delay) * rng.choice([1, 1, 1, -1])
    events = [(place[row], live.take([row]), False) for row in range(live.size)]
    span = np.ptp(place)

    def typo(readings):
        return with_values(readings, readings.value + rng.choice([-9, 0.3, 9]) * dam.spread[readings.channel])

    for row in rng.choice(np.flatnonzero(live.status == Status.MEASURED), 12):
        events.append((place[row] - 1 - rng.choice([0, 0.1]) * span, typo(live.take([row])), False))
    events += [(place[row] + rng.random() * span, live.take([row]), False) for row in rng.choice(live.size, 30)]
    for row in rng.choice(points, 4, replace=False):  # a wrongly dated reading, voided, and then sent again
        ghost = typo(dam.live.take([row]))
        ghost = ghost._replace(time=ghost.time + 1 + rng.choice([HOUR, HOUR, -900 * DAY, 300 * DAY]))
        first, second, third = np.sort(place.min() + rng.random(3) * span)
        events += [(first, ghost, False), (second, ghost, "void"), (third, ghost, False)]
    for row in rng.choice(dam.history.size, 2, replace=False) if rng.random() < 0.5 else ():
        first, second = np.sort(place.min() + rng.random(2) * span)
        events += [(first, typo(dam.history.take([row])), True), (second, dam.history.take([row]), True)]
    return live, [event[1:] for event in sorted(events, key=lambda event: event[0])]


def tell(host, events, rng):
    """Send the events in batches of any size, with restarts, and with large rewinds under way."""
    pending, cut = [], rng.choice([0.02, 0.1])

    def flush():
        if pending:
            host.send(Readings.join(pending), rewind=rng.random() < 0.7)
            pending.clear()

    for readings, kind in events:
        if kind:
            flush()
            host.void(readings.channel[0], readings.time[0]) if kind == "void" else host.send(readings, history=True)
            continue
        pending.append(readings)
        if rng.random() < cut:
            host.rewind_once(flush) if rng.random() < 0.3 else None
            flush()
            if rng.random() < 0.1:
                host.restart()
    flush()
    host.settle()


@pytest.mark.parametrize("seed", range(SEEDS))
def test_any_order_ends_as_the_final_values_in_time_order(dam, archive, seed, monkeypatch):
    check_any_order(dam, archive, seed, monkeypatch)


@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_derived_points_and_moving_limits_do_too(dam_with_formulas, seed, monkeypatch):
    check_any_order(dam_with_formulas, None, seed, monkeypatch)


def check_any_order(dam, archive, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(rewind_queue, "_SMALL", [20_000, 300][seed % 2])
    final, events = story(dam, rng)
    orderly, host = Host(dam.site).load(dam.history, dam.version), Host(dam.site, archive)
    orderly.send(final)
    orderly.settle()
    host.load(dam.history, dam.version)
    tell(host, events, rng)

    assert any(kind == "residual" for kind, *_ in orderly.standing)
    assert host.standing == orderly.standing
    np.testing.assert_array_equal(host.windows(), orderly.windows())
    got, wanted = (each.send(dam.next).forecasts.encoded() for each in (host, orderly))
    assert got == wanted
    assert host.standing == orderly.standing
