"""No batch, however slow, costs a worker its partitions."""

import sys
import time

from tests.servers.damstream import eventually
from tests.service import slow_batch
from tests.service.dams import is_limit, reading, site_file
from tests.service.test_worker import SITES, owned


def members(topics):
    (response,) = topics.administer("describe_consumer_groups", [f"{topics.prefix}.workers"])
    ((_, _, state, _, _, found, *_),) = response.groups
    return {member[0] for member in found} if state == "Stable" else set()


def test_a_slow_batch_outlasts_the_session_and_a_rebalance_and_is_done_once(tmp_path, worker, topics):
    arguments = *(site_file(tmp_path, site) for site in SITES), "--stall-timeout", "2s"
    program = sys.executable, "-m", slow_batch.__name__, tmp_path
    workers = [worker(*arguments, program=program) for _ in range(2)]
    eventually(lambda: sorted(map(owned, workers)) == sorted([site] for site in SITES))
    slow, other = sorted(workers, key=lambda service: owned(service) != SITES[:1])
    group = members(topics)

    topics.send([reading(0, 166, SITES[0])], partition=0)
    eventually((tmp_path / "begun").exists)
    time.sleep(3 * slow_batch.SESSION_TIMEOUT)  # and three checks of whether the consumer has stopped
    assert members(topics) == group and len(group) == 2
    assert "the lag is 1" in str(slow.request("/healthz")[1]["problems"])
    topics.send([reading(0, site=SITES[1])], partition=1)
    topics.await_records("forecasts", 1)

    assert other.stop() == 0
    eventually(
        lambda: len(left := members(topics)) == 1 and left < group
    )  # the rebalance is over, and the batch is not
    (tmp_path / "release").touch()
    assert topics.await_records("alarms", 1, is_limit)[0]["value"] == 166
    eventually(lambda: owned(slow) == SITES)
    assert (tmp_path / "begun").read_text().split() == SITES[:1]
    assert "Fenced" not in slow.output() and "Connecting again" not in slow.output()


def test_a_worker_that_is_told_to_stop_gives_up_its_partitions_in_the_midst_of_a_batch(tmp_path, worker, topics):
    service = worker(site_file(tmp_path), program=(sys.executable, "-m", slow_batch.__name__, tmp_path))
    topics.send([reading(0, 166)])
    eventually((tmp_path / "begun").exists)
    assert members(topics)
    service.process.terminate()
    eventually(lambda: not members(topics), timeout=30)
    (tmp_path / "release").touch()
    assert service.process.wait(60) == 0
