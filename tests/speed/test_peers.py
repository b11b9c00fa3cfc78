"""The job that the peers run says what the engine says, and the check of that can fail."""

import msgspec
import pytest

from benchmarks.speed import agreement
from benchmarks.speed.fleet import fitted_dam
from benchmarks.speed.peers import job
from benchmarks.speed.peers.reading_log import ReadingLog
from damstream.clock import wall
from damstream.engine import Engine
from damstream.intake.messages import Decoder

SCANS = 160  # past midnight, and until some of the steps have cleared


@pytest.fixture(scope="module")
def dam():
    return fitted_dam(12)


@pytest.fixture(scope="module")
def seed(dam, tmp_path_factory):
    dam.save_seed(path := tmp_path_factory.mktemp("peers") / "seed.npz")
    return str(path)


def messages(dam, per_message):
    return [message for *_, scan in dam.messages(1, range(SCANS), per_message) for message in scan]


@pytest.fixture(scope="module")
def ours(dam):
    site = msgspec.structs.replace(dam.engine.site, id="site-0")
    engine = Engine.restore((dam.entries | {"doc/site": msgspec.json.encode(site)}).items())
    (batch,) = Decoder({site.id: site}).decode(messages(dam, 1), wall(), str).batches
    output = engine.step(batch.readings, wall())
    return agreement.outputs([output.forecasts.encoded()], [list(map(msgspec.json.encode, output.alarms))])


@pytest.fixture
def log(dam, tmp_path):
    """After the test, it must hold every reading."""
    yield (log := ReadingLog(tmp_path))
    log.write()
    assert log.count() == SCANS * len(dam.engine.site.channels)


def peer(seed, per_message, log):
    return job.Site("site-0", job.Settings("", "", "", seed, "", per_message), log)


@pytest.mark.parametrize("per_message", [1, 5])
def test_a_message_at_a_time_and_restarted_from_its_stored_pages(dam, seed, ours, log, per_message):
    site, pages, forecasts, alarms = peer(seed, per_message, log), {}, [], []
    for number, message in enumerate(messages(dam, per_message)):
        if number == 300:
            site = peer(seed, per_message, log)
            for page in pages.items():
                site.load_page(*page)
        records, key = site.take(job.decode(message))
        pages[key], forecasts, alarms, site.alarms = site.page(key), forecasts + records, alarms + site.alarms, []
    agreed = agreement.compare(ours, agreement.outputs([forecasts], [alarms]))
    assert agreed["forecasts"] == 12 * SCANS


@pytest.mark.parametrize("per_message", [1, 5])
def test_in_batches_and_not_with_a_reading_or_an_alarm_missed(dam, seed, ours, log, per_message):
    site, batch = peer(seed, per_message, log), list(map(job.decode, messages(dam, per_message)))
    forecasts = site.take_batch(batch)
    assert agreement.compare(ours, agreement.outputs([forecasts], [site.alarms]))["forecasts"] == 12 * SCANS
    for spoiled in (([forecasts[1:]], [site.alarms]), ([forecasts], [site.alarms[1:]])):
        with pytest.raises(AssertionError):
            agreement.compare(ours, agreement.outputs(*spoiled))
