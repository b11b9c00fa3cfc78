import signal
import subprocess
from urllib.request import urlopen

from damstream import clock
from damstream.demo.detection import match_alarms
from damstream.simulate import Fault
from damstream.types.records import AlarmChange
from tests.servers.damstream import DAMSTREAM


def test_the_demo_can_stay_until_interrupted(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [*DAMSTREAM, "demo", "--stay", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as demo:
        try:
            url = next(line for line in demo.stdout if line.startswith("Open ")).split()[1]
            with urlopen(url) as page:
                assert page.headers.get_content_type() == "text/html"
        finally:
            demo.send_signal(signal.SIGINT)
        assert (demo.wait(), demo.stderr.read()) == (0, "")
    assert list(tmp_path.iterdir()) == []


def test_the_demo_credits_no_alarm_that_a_fault_does_not_explain():
    def raised(day, point, kind, region=0):
        time = clock.rfc3339(day * clock.DAY)
        return AlarmChange("dam", "id", 1, time, point, region, kind, "warning", "raised", 0, 0, 1, "", time)

    onset = 100 * clock.DAY
    faults = [Fault("step", "A", onset), Fault("spike", "B", onset), Fault("regional", "C", onset)]
    false = [raised(99, "A", "residual"), raised(101, "A", "stale"), raised(130, "B", "residual")]
    false += [raised(101, "D", "residual"), raised(101, None, "region", 1)]
    true = [raised(103, "C", "residual"), raised(103, None, "region")]
    found = match_alarms(faults, false + true, {"C": 0})
    assert [outcome.alarms for outcome in found.outcomes] == [[], [], true[:1]]
    assert (found.outcomes[2].days, found.regional, found.false) == (3, true[1:], false)
