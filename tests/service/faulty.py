"""Run damstream with a fault: `python -m tests.service.faulty FAULT ARGUMENT...`.

crash-after-step-N     kill -9 after that step of the commit order, in the first commit that has a forecast
freeze-after-step-N    SIGSTOP there instead, once
crash-before-archive   kill -9 just before the first write of readings to the archive; or crash-after-archive
freeze-before-archive  SIGSTOP there instead, once; or freeze-after-archive
freeze-before-reading  SIGSTOP once, when the sites are loaded and no input has been read
crash-while-waiting    a command overtakes the readings; kill -9 once it is committed as waiting
deaf                   the consumer returns nothing, and says nothing
slow-output            forecasts take seconds to be acknowledged
output-refused         Kafka refuses forecasts, as for want of a permission
engine-trips           the engine raises an exception after taking in a reading of 66, or of 166
refresh-crashes        the refresh process ends at once
refresh-hangs          the refresh process never answers
refresh-stays          the refresh process is kept between refreshes, which is no fault but saves a test seconds
"""

import asyncio
import os
import signal
import sys

from aiokafka import AIOKafkaConsumer
from aiokafka.errors import TopicAuthorizationFailedError

from damstream.archive import Archive
from damstream.cli import main
from damstream.engine import Engine
from damstream.serve.standalone import Standalone
from damstream.service import refresher
from damstream.service.background import BackgroundWork
from damstream.worker import member
from damstream.worker.polling import Poller
from damstream.worker.position import Position
from damstream.worker.results import KafkaOutput

SESSION = 3  # seconds, so that the next worker soon gets a killed one's partitions


def crash_after(step, when, number=signal.SIGKILL):
    """Steps 2 and 4 are calls to the host_output, so every gap between steps is just before or just after one."""
    name, before = ("publish" if step <= 2 else "confirm"), step % 2

    def crashing(real):
        async def call(self, transaction):
            if not before:
                await real(self, transaction)
            if when(transaction):
                setattr(type(self), name, real)
                os.kill(os.getpid(), number)
            if before:
                await real(self, transaction)

        return call

    for host_output in (KafkaOutput, Standalone):
        setattr(host_output, name, crashing(getattr(host_output, name)))


def crash_at_archive(before, number, write=Archive.write):
    def crashing(self, batches):
        if not any(batch.revisions for batch in batches.values()):
            return write(self, batches)
        Archive.write = write
        if not before:
            write(self, batches)
        os.kill(os.getpid(), number)
        return write(self, batches) if before else None

    Archive.write = crashing


async def freeze_and_seek(self, resumed, seek=Poller.seek):
    Poller.seek = seek
    os.kill(os.getpid(), signal.SIGSTOP)
    await seek(self, resumed)


def has_forecast(transaction):
    return any(output.forecasts.size for outputs in transaction.outputs.values() for output in outputs)


def has_waiting_command(transaction):
    return any(Position.decode(position).waiting for position in transaction.positions.values())


async def hear_nothing(self, **options):
    await asyncio.sleep(0.2)
    return {}


async def hear_only_commands(self, getmany=AIOKafkaConsumer.getmany, **options):
    return await getmany(self, *[each for each in self.assignment() if each.topic.endswith("commands")], **options)


async def publish_slowly(self, transaction, publish=KafkaOutput.publish):
    await asyncio.sleep(3 * has_forecast(transaction))
    await publish(self, transaction)


async def publish_nothing(self, transaction):
    if has_forecast(transaction):
        raise TopicAuthorizationFailedError("forecasts")


def step_and_trip(self, readings, now, *, step=Engine.step, **options):
    output = step(self, readings, now, **options)
    if (readings.value % 100 == 66).any():
        raise ZeroDivisionError("a fault in the engine")
    return output


def program(fault):
    return sys.executable, "-m", __name__, fault


def inject(fault):
    match fault.split("-"):
        case ["crash", "after", "step", step]:
            crash_after(int(step), has_forecast)
        case ["freeze", "after", "step", step]:
            crash_after(int(step), has_forecast, signal.SIGSTOP)
        case ["freeze", "before", "reading"]:
            Poller.seek = freeze_and_seek
        case ["crash", "while", "waiting"]:
            AIOKafkaConsumer.getmany = hear_only_commands
            crash_after(3, has_waiting_command)
        case ["deaf"]:
            AIOKafkaConsumer.getmany = hear_nothing
        case ["slow", "output"]:
            KafkaOutput.publish = publish_slowly
        case ["output", "refused"]:
            KafkaOutput.publish = publish_nothing
        case ["engine", "trips"]:
            Engine.step = step_and_trip
        case ["refresh", "crashes"]:
            refresher.COMMAND = sys.executable, "-c", "raise SystemExit(3)"
        case ["refresh", "hangs"]:
            refresher.COMMAND = sys.executable, "-c", "import sys; sys.stdin.read()"
        case ["refresh", "stays"]:
            refresher.Refresher._rest = BackgroundWork._rest
        case ["crash" | "freeze" as how, "before" | "after" as side, "archive"]:
            crash_at_archive(side == "before", signal.SIGKILL if how == "crash" else signal.SIGSTOP)
        case other:
            sys.exit(f"no such fault: {other}")


if __name__ == "__main__":
    member.SESSION_TIMEOUT = SESSION
    inject(sys.argv.pop(1))
    main()
