import io
import re
import sys
import time

import pytest

from damstream.cli import terminal
from damstream.cli.terminal import ProgressBar


class Terminal(io.StringIO):
    def isatty(self):
        return True


def shown(stream, pattern):
    deadline = time.monotonic() + 30
    while not (found := re.search(pattern, stream.getvalue())):
        assert time.monotonic() < deadline, stream.getvalue()
        time.sleep(0.01)
    return found


@pytest.mark.parametrize("kind", [io.StringIO, Terminal])
def test_long_work_shows_its_share_and_the_time_left_at_the_pace_so_far(kind, monkeypatch):
    stream, clock = kind(), [0.0]
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(terminal, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    monkeypatch.setattr(terminal, "BAR_AFTER", 0.0)
    monkeypatch.setattr(terminal, "LOG_EVERY", 0.01)
    with ProgressBar("Sending [b]", 200) as progress:
        clock[0] = 40.0
        shown(stream, r"Sending \[b\].* 0:00:40 so far")
        progress.done = 50
        shown(stream, r"Sending \[b\].* 25%, about 0:02:00 left")
    assert ("\x1b[" in stream.getvalue()) == stream.isatty()


@pytest.mark.parametrize("kind", [io.StringIO, Terminal])
def test_short_work_shows_nothing(kind, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := kind())
    monkeypatch.setattr(terminal, "BAR_AFTER", 60.0)
    with ProgressBar("Sending", 200) as progress:
        progress.done = 200
    assert not stream.getvalue()
