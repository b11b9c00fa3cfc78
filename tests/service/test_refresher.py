"""The process that refreshes models."""

import os
import subprocess

import msgspec

from damstream.service import refresher
from damstream.service.refresh_process import HEADER, Job


def test_a_refresh_has_the_priority_of_its_host_so_that_a_busy_neighbour_cannot_starve_it(tmp_path):
    with subprocess.Popen(refresher.COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(msgspec.json.encode(Job(str(tmp_path), "", "nowhere")) + b"\n")
        process.stdin.flush()
        _, size = HEADER.unpack(process.stdout.read(HEADER.size))
        assert b"nowhere" in process.stdout.read(size)  # so it has done all that it does on starting
        assert os.getpriority(os.PRIO_PROCESS, process.pid) == os.getpriority(os.PRIO_PROCESS, 0)
