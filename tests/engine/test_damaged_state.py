"""Whichever entry of a site is lost or spoiled, loading it fails in one way, which names the site."""

import pytest
from msgspec.structs import replace

from damstream.clock import DAY
from damstream.engine import Engine
from damstream.refresh import refresh
from damstream.simulate import END, simulate
from damstream.state import DamagedState
from damstream.store import StoreError
from damstream.types.commands import EndHistory
from damstream.types.site import ModelSettings


@pytest.fixture(scope="module")
def entries():
    """With a model, pages, journals and waiting readings."""
    simulation = simulate(2, 3, 1, gaps=0)
    site = replace(simulation.site, model=ModelSettings(regions="one"))
    engine, readings, entries = Engine.create(site), simulation.readings, {}

    def commit():
        put, delete = engine.changes()
        entries.update(put)
        for key in delete:
            entries.pop(key, None)

    engine.step(readings.take(readings.time < END - DAY), END, history=True)
    engine.command(EndHistory(site="simulated", id="end"), END)
    engine.take_up(refresh(engine), END)
    commit()
    engine.step(readings.take((readings.time >= END - DAY) & (readings.channel > 0)), END)
    commit()
    assert {"blob/version", "blob/waiting/000000000001", "page/daily/journal/0", "table/heads/0"} <= entries.keys()
    return entries


def load(entries):
    return Engine.restore(entries.items(), lambda keys: [entries[key] for key in keys], "weir")


@pytest.mark.parametrize(
    "spoil",
    [None, lambda data: b"", lambda data: data[:-1], lambda data: b"\x07" * 40],
    ids=["lost", "empty", "cut", "junk"],
)
def test_damage_to_any_entry_is_found_on_loading(entries, spoil):
    assert load(entries).waiting
    unnoticed = []
    for key, data in entries.items():
        damaged = {other: entries[other] for other in entries if other != key} | ({key: spoil(data)} if spoil else {})
        try:
            load(damaged)
            unnoticed.append(key)
        except DamagedState as error:
            assert error.site == "weir" and "the stored state of weir" in str(error)
    assert all(key.startswith("blob/checkpoint/") for key in unnoticed)  # a cache, which is then passed over


def test_a_page_that_is_spoiled_after_loading_is_found_when_it_is_read_back(entries):
    engine = load(stored := dict(entries))
    stored |= {key: b"" for key in stored if key.startswith("page/")}
    for _ in range(2):  # and never passes for an empty page
        with pytest.raises(DamagedState, match=r"of weir .* the entry page/daily/"):
            engine.history()


def test_a_store_that_fails_is_not_called_damaged(entries):
    def recall(keys):
        raise StoreError("Redis: connection refused")

    with pytest.raises(StoreError):
        Engine.restore(entries.items(), recall, "weir")
