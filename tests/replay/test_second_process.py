from functools import partial
from itertools import count
from types import SimpleNamespace

import pytest

from dammodels.fit.default.groups import SiteFit
from damstream import replay
from damstream.refresh import second_process, sharing
from damstream.refresh.second_process import SecondProcess
from damstream.replay import Replay
from damstream.simulate import simulate

DAM = simulate(12, 0.5, 3, every="2d")


def versions(replayed):
    found = {}
    for _ in replayed:
        if (version := replayed.engine.version) and version.number not in found:
            found[version.number] = version.encode()
            yield found[version.number]


@pytest.fixture(scope="module")
def alone():
    return list(versions(Replay(DAM.site, DAM.readings)))


@pytest.fixture
def shared(monkeypatch):
    monkeypatch.setattr(replay, "_FEWEST_POINT_DAYS", 0)
    monkeypatch.setattr(replay.pl, "thread_pool_size", lambda: 2)
    replayed = Replay(DAM.site, DAM.readings)
    with replayed.on_two_cores():
        yield replayed


def test_every_version_is_the_same_whichever_process_fits_a_point(alone, shared, monkeypatch):
    """This process fits up to three points in their old groups, and then up to one in the new; the other, the rest."""
    start, results, run = SecondProcess.start, SecondProcess.results, SiteFit.run
    here, there, polls = [], [], [0]

    def started(self, work, wait=False):
        taken = start(self, work, wait=True)
        polls[0] = 3 if work.func is sharing._once else 1
        return taken

    def late_results(self, wait=False):
        polls[0] -= 1
        for result in results(self, wait=True) if wait or polls[0] < 0 else ():
            there.append(result)
            yield result

    monkeypatch.setattr(SecondProcess, "start", started)
    monkeypatch.setattr(SecondProcess, "results", late_results)
    monkeypatch.setattr(SiteFit, "run", lambda self, task: here.append(task) or run(self, task))
    assert list(versions(shared)) == alone
    assert len(there) > len(here) > len(alone) > 10
    assert len({task.group for task in here if task.point == 0}) > 1, "the regions must change on the way"


def test_a_replay_goes_on_alone_if_the_second_process_is_killed(alone, shared, caplog):
    found = []
    for version in versions(shared):
        found.append(version)
        if len(found) == 3:
            shared._second._process.kill()
    assert found == alone
    assert caplog.text.count("going on without it") == 1


def test_work_that_fails_or_is_stopped_leaves_the_process_ready_for_more():
    second = SecondProcess()
    assert not second.start(count)
    with second.running():
        assert second.start(partial(map, int, ["1", "x", "3"]))
        assert list(second.results(wait=True)) == [1]
        assert second.start(count) and next(second.results(wait=True)) == 0
        second.stop()
        assert second.start("a b".split, wait=True)
        assert list(second.results(wait=True)) == ["a", "b"]


def test_a_second_process_that_cannot_start_takes_no_work(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(second_process, "_COMMAND", [tmp_path / "missing"])
    with (second := SecondProcess()).running():
        assert not second.start(count)
    assert "could not be started" in caplog.text


def test_a_host_with_one_core_gets_no_second_process(monkeypatch):
    monkeypatch.setattr(replay, "_FEWEST_POINT_DAYS", 0)
    monkeypatch.setattr(replay.pl, "thread_pool_size", lambda: 1)
    replayed = Replay(DAM.site, DAM.readings)
    with replayed.on_two_cores():
        assert not replayed._second.start(count, wait=True)


def test_on_windows_a_replay_works_alone(monkeypatch):
    monkeypatch.setattr(replay, "_FEWEST_POINT_DAYS", 0)
    monkeypatch.setattr(replay.pl, "thread_pool_size", lambda: 2)
    monkeypatch.setattr(replay, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(second_process, "Popen", lambda *_, **__: pytest.fail("a second process was started"))
    with Replay(DAM.site, DAM.readings).on_two_cores():
        pass
