"""A dam's past is loaded with `send --history`, and the rest is sent live."""

import csv
import signal
import subprocess
from collections import Counter

import pytest

from damstream.site.file import load_site
from tests.servers.damstream import DAMSTREAM, damstream, eventually
from tests.service import faulty
from tests.service.dams import identities, reading, site_file


def rows_of(folder):
    """(time, channel, value) of a long file."""
    with (folder / "readings.csv").open() as file:
        return [(time, point, float(value)) for time, point, value, *_ in list(csv.reader(file))[1:] if value]


def write(path, rows):
    with path.open("w") as file:
        csv.writer(file).writerows([("time", "point", "value"), *rows])
    return path


def send(site, file, *options):
    sent = damstream("send", site, file, *options)
    assert sent.returncode == 0, sent.stderr
    return sent.stdout


class Record:
    """A dam's record, cut into its history and its live part, with a step added to one point."""

    def __init__(self, folder, live_from, point, step_from, step):
        self.file, self.point, self.step_from = folder / "site.toml", point, step_from
        self.points = {point.id for point in load_site(self.file).points}
        rows = [(t, p, v + step * (p == point and t >= step_from)) for t, p, v in sorted(rows_of(folder))]
        self.history = [row for row in rows if row[0] < live_from]
        self.live = rows[len(self.history) :]

    def await_forecasts(self, read, rows):
        due = Counter(point for _, point, _ in rows if point in self.points)
        eventually(lambda: Counter(point for _, point, *_ in identities(read())) == due)
        assert all(forecast["expected"] is not None for forecast in read())

    def is_the_step(self, alarm):
        return (alarm["point"], alarm["kind"]) == (self.point, "residual") and alarm["time"] >= self.step_from


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dam")
    assert damstream("simulate", "--points", 12, "--years", 3, "--seed", 1, "--out", folder).returncode == 0
    rows, point = rows_of(folder), load_site(folder / "site.toml").points[0].id
    times, values = sorted({time for time, *_ in rows}), [value for _, name, value in rows if name == point]
    return Record(folder, times[-25], point, times[-18], step=(max(values) - min(values)) / 2)


def test_a_killed_worker_carries_on_with_its_windows_model_and_alarms(tmp_path, worker, topics, simulated):
    dam, service = simulated, worker(simulated.file)
    assert "Model 1 is in use for 12 of 12" in send(
        dam.file, write(tmp_path / "past.csv", dam.history), "--history", *topics.options
    )
    assert {each["point"] for each in topics.read("regions")} == dam.points
    assert not topics.read("forecasts") and not topics.read("alarms")

    first = [row for row in dam.live if row[0] <= dam.live[len(dam.live) * 2 // 3][0]]
    send(dam.file, write(tmp_path / "first.csv", first), *topics.options)
    alarm, *_ = topics.await_records("alarms", 1, dam.is_the_step)
    service.kill()

    send(dam.file, write(tmp_path / "all.csv", dam.live), *topics.options)  # the first part again, as duplicates
    service.start()
    dam.await_forecasts(lambda: topics.read("forecasts"), dam.live)
    assert alarm["id"] in [each["id"] for each in service.records(f"/sites/{alarm['site']}/alarms")]
    assert {each["id"] for each in topics.read("alarms") if dam.is_the_step(each)} == {alarm["id"]}
    assert topics.read("outlook")


def test_serve_does_the_same_with_no_servers(tmp_path, serve, simulated):
    dam, service = simulated, serve(simulated.file)
    site = f"/sites/{load_site(dam.file).id}"
    send(dam.file, write(tmp_path / "past.csv", dam.history), "--history", "--url", service.url)
    send(dam.file, write(tmp_path / "live.csv", dam.live), "--url", service.url)
    service.kill()
    service.start()
    dam.await_forecasts(lambda: service.records(f"{site}/forecasts"), dam.live)
    assert {each["point"] for each in service.records(f"{site}/regions")} == dam.points
    assert any(map(dam.is_the_step, service.records(f"{site}/alarms")))


def test_the_icold_arch_dam(tmp_path, worker, topics, shared):
    dam = Record(shared / "dams" / "icold-arch", "2006", "CB2_236_196", "2007-06", step=10)
    worker(dam.file)
    send(dam.file, write(tmp_path / "past.csv", dam.history), "--history", *topics.options)
    send(dam.file, write(tmp_path / "live.csv", dam.live), *topics.options)
    dam.await_forecasts(lambda: topics.read("forecasts"), dam.live)
    assert {each["point"] for each in topics.read("regions")} == dam.points
    assert topics.await_records("alarms", 1, dam.is_the_step)[0]["time"] < "2007-07"


def test_the_end_of_the_history_waits_for_the_history_even_across_a_restart(tmp_path, worker, topics):
    site = site_file(tmp_path)
    service = worker(site)
    assert service.stop() == 0
    past = [reading(3600 * hour - 86_400 * 400) | {"history": True} for hour in range(9000)]
    topics.send(past, key=b"weir")
    file = write(tmp_path / "last.csv", [(reading(0)["time"], "P1", 120)])
    command = [*DAMSTREAM, "send", site, file, "--history", *topics.options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as sending:
        try:
            topics.await_records("commands", 1)
            crashing = [*faulty.program("crash-while-waiting"), *service.command()[len(DAMSTREAM) :]]
            assert subprocess.run(list(map(str, crashing)), timeout=120).returncode == -signal.SIGKILL
            service.start()
            said = sending.communicate(timeout=120)[0]
        finally:
            sending.kill()
    assert "Model 1 is in use" in said
    assert "Present limit breaches:\n  P1" in said  # the very last reading
