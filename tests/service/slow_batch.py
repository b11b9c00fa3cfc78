"""Run a worker with short timeouts, whose engine keeps its thread busy on a reading of 166 until a file exists.

`python -m tests.service.slow_batch FOLDER ARGUMENT...` adds a line to FOLDER/begun each time that it meets the reading,
and goes on once there is a FOLDER/release.
"""

import sys
from pathlib import Path

from damstream.cli import main
from damstream.engine import Engine
from damstream.worker import member

SESSION_TIMEOUT = 3


def step_slowly(self, readings, now, *, step=Engine.step, **options):
    if 166 in readings.value:
        with (folder / "begun").open("a") as begun:
            print(self.site.id, file=begun)
        while not (folder / "release").exists():
            sum(range(10_000))  # in Python, so that it competes with the event loop for the interpreter
    return step(self, readings, now, **options)


if __name__ == "__main__":
    folder = Path(sys.argv.pop(1))
    member.SESSION_TIMEOUT, member.STUCK_CHECK, member.REBALANCE_GRACE = SESSION_TIMEOUT, 2.5, 1
    Engine.step = step_slowly
    main()
