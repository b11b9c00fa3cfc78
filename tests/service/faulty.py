"""Run damstream with a fault: `python -m tests.service.faulty FAULT ARGUMENT...`.

crash-after-step-N   kill -9 after that step of the commit order, in the first commit that has a forecast
crash-while-waiting  a command overtakes the readings; kill -9 once it is committed as waiting
deaf                 the consumer returns nothing, and says nothing
slow-output          forecasts take seconds to be acknowledged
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
from damstream.worker import member
from damstream.worker.outlet import KafkaOutlet
from damstream.worker.position import Position


def crash_after(step, when):
    """Steps 2 and 4 are calls to the outlet, so every gap between steps is just before or just after one."""
    name, before = ("publish" if step <= 2 else "confirm"), step % 2

    def crashing(real):
        async def call(self, turn):
            if not (before and when(turn)):
                await real(self, turn)
            if when(turn):
                os.kill(os.getpid(), signal.SIGKILL)

        return call

    for outlet in (KafkaOutlet, Standalone):
        setattr(outlet, name, crashing(getattr(outlet, name)))


def has_forecast(turn):
    return any(output.forecasts.size for outputs in turn.outputs.values() for output in outputs)


def has_waiting_command(turn):
    return any(Position.decode(position).waiting for position in turn.positions.values())


async def hear_nothing(self, **options):
    await asyncio.sleep(0.2)
    return {}


async def hear_only_commands(self, getmany=AIOKafkaConsumer.getmany, **options):
    return await getmany(self, *[each for each in self.assignment() if each.topic.endswith("commands")], **options)


async def publish_slowly(self, turn, publish=KafkaOutlet.publish):
    await asyncio.sleep(3 * has_forecast(turn))
    await publish(self, turn)


def program(fault):
    return sys.executable, "-m", __name__, fault


if __name__ == "__main__":
    member.SESSION = 3  # so that the next worker soon gets a killed one's partitions
    match sys.argv.pop(1).split("-"):
        case ["crash", "after", "step", step]:
            crash_after(int(step), has_forecast)
        case ["crash", "while", "waiting"]:
            AIOKafkaConsumer.getmany = hear_only_commands
            crash_after(3, has_waiting_command)
        case ["deaf"]:
            AIOKafkaConsumer.getmany = hear_nothing
        case ["slow", "output"]:
            KafkaOutlet.publish = publish_slowly
        case ["refresh", "crashes"]:
            refresher.COMMAND = sys.executable, "-c", "raise SystemExit(3)"
        case ["refresh", "hangs"]:
            refresher.COMMAND = sys.executable, "-c", "import sys; sys.stdin.read()"
        case other:
            sys.exit(f"no such fault: {other}")
    main()
