"""The refresh reads a site a few pages at a time, while its owner goes on committing."""

import numpy as np
import pytest

from damstream.clock import DAY
from damstream.engine import Engine
from damstream.service.refresh_process import read_site
from damstream.state import DamagedState
from damstream.store import Write, open_store
from damstream.types.readings import Readings
from damstream.types.site import Point, Site

SITE = Site(id="weir", structure="arch", points=(Point(id="P1", quantity="flow"),))


@pytest.fixture(params=["redis", "sqlite"])
def store(request, tmp_path, prefix):
    with open_store(request.getfixturevalue("redis_url") if request.param == "redis" else tmp_path, prefix) as store:
        yield store


def commit(store, engine, days):
    days = np.array(days)
    engine.step(Readings.of(0 * days, (15_000 + days) * DAY, days), 0, history=True)
    store.commit([], {SITE.id: Write(*engine.changes())})


@pytest.mark.parametrize("meanwhile", [1, 1000], ids=["journal grows", "pages are rewritten"])
def test_a_commit_made_meanwhile_is_seen_whole(store, monkeypatch, meanwhile):
    engine, entries = Engine.create(SITE), store.entries
    commit(store, engine, range(1000))
    commit(store, engine, [1000])

    def overtaken(site):
        monkeypatch.undo()
        yield from entries(site)
        commit(store, engine, range(1001, 1001 + meanwhile))

    monkeypatch.setattr(store, "entries", overtaken)
    assert read_site(store, SITE.id) == store.snapshot(SITE.id)


def test_a_page_that_has_gone_is_damage_and_no_outage(store):
    commit(store, engine := Engine.create(SITE), range(1000))
    held = {key: page for key, page in store.snapshot(SITE.id).items() if key in engine.pages([0])}
    assert store.pages(SITE.id, list(held)) == list(held.values())
    with pytest.raises(DamagedState, match="has gone"):
        store.pages(SITE.id, [*held, "page/daily/999"])
