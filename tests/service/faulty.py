"""Run damstream with a fault: `python -m tests.service.faulty FAULT ARGUMENT...`.

crash-after-step-N   kill -9 after that step of the commit order, in the first commit that has a forecast
deaf                 the consumer returns nothing, and says nothing
refresh-crashes      the refresh process ends at once
refresh-hangs        the refresh process never answers
"""

import asyncio
import os
import signal
import sys

from aiokafka import AIOKafkaConsumer

from damstream.cli import main
from damstream.service import refresher
from damstream.service.standalone import Standalone
from damstream.worker.outlet import KafkaOutlet


def crash_after(step):
    name, before = {1: ("publish", True), 2: ("publish", False), 3: ("confirm", True), 4: ("confirm", False)}[step]
    for outlet in (KafkaOutlet, Standalone):

        async def crashing(self, turn, real=getattr(outlet, name)):  # noqa: B008
            if not (before and has_forecast(turn)):
                await real(self, turn)
            if has_forecast(turn):
                os.kill(os.getpid(), signal.SIGKILL)

        setattr(outlet, name, crashing)


def has_forecast(turn):
    return any(output.forecasts.size for outputs in turn.outputs.values() for output in outputs)


async def hear_nothing(self, **options):
    await asyncio.sleep(0.2)
    return {}


def program(fault):
    return sys.executable, "-m", __name__, fault


if __name__ == "__main__":
    match sys.argv.pop(1).split("-"):
        case ["crash", "after", "step", step]:
            crash_after(int(step))
        case ["deaf"]:
            AIOKafkaConsumer.getmany = hear_nothing
        case ["refresh", "crashes"]:
            refresher.COMMAND = sys.executable, "-c", "raise SystemExit(3)"
        case ["refresh", "hangs"]:
            refresher.COMMAND = sys.executable, "-c", "import sys; sys.stdin.read()"
        case other:
            sys.exit(f"no such fault: {other}")
    main()
