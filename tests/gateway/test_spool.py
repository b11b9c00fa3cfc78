import asyncio
from contextlib import closing

import pytest

from damstream.gateway.forwarder import SpoolForwarder
from damstream.gateway.spool import Spool, SpooledMessage, SpoolError
from damstream.kafka.connection import Kafka
from tests.gateway.test_mqtt import until
from tests.servers.old_sqlite import run_with_sqlite


async def test_a_full_disk_refuses_a_batch_whole_and_keeps_what_it_had(tmp_path):
    first, second = ([SpooledMessage("readings", "weir", bytes([number]) * 4000)] * 10 for number in (1, 2))
    with closing(Spool(tmp_path, 10**9)) as spool:
        await spool.append(first)
        spool._db.execute("PRAGMA max_page_count=16")  # SQLite then fails as it does on a full disk
        with pytest.raises(SpoolError, match="disk is full"):
            await spool.append(second)
        mark, kept = await spool.oldest(10**6)
        assert kept == first and spool.problem

        await spool.remove(mark)
        await spool.append(second)
        assert not spool.problem
    with closing(Spool(tmp_path, 10**9)) as spool:
        assert (spool.messages, spool.bytes, (await spool.oldest(10**6))[1]) == (10, 40_000, second)


EMPTYING = """
import asyncio, pathlib
from damstream.gateway.spool import Spool, SpooledMessage

async def main(spool):
    await spool.append([SpooledMessage("readings", "weir", value) for value in (b"one", b"three")])
    await spool.remove((await spool.oldest(1))[0])
    print(spool.messages, spool.bytes, [each.value for each in (await spool.oldest(99))[1]])

asyncio.run(main(Spool(pathlib.Path(sys.argv[1]), 1000)))
"""


@pytest.mark.parametrize("version", ["3.24.0", "3.34.0"])
def test_the_spool_empties_on_an_old_sqlite(tmp_path, version):
    run = run_with_sqlite(version, EMPTYING, tmp_path)
    assert run.stdout == "1 5 [b'three']\n", run.stderr


async def test_a_message_that_cannot_be_removed_is_a_problem_and_is_not_sent_again(tmp_path, topics):
    with closing(Spool(tmp_path, 10**9)) as spool:
        await spool.append([SpooledMessage("readings", "weir", b"[]")])
        spool._db.execute(
            "CREATE TEMP TRIGGER fault BEFORE DELETE ON spool BEGIN SELECT RAISE(ABORT, 'bad sector'); END"
        )
        task = asyncio.create_task(SpoolForwarder(Kafka(topics.address, topics.prefix), spool).run())
        await until(lambda: spool.problem)
        await spool.append([])
        assert spool.problem == "the spool cannot be emptied: bad sector"
        spool._db.execute("DROP TRIGGER fault")
        await until(lambda: not spool.messages and not spool.problem)
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
    assert await asyncio.to_thread(topics.read, "readings") == [[]]
