from contextlib import closing

import pytest

from damstream.gateway.spool import Full, Spool, SpooledMessage


async def test_a_full_disk_refuses_a_batch_whole_and_keeps_what_it_had(tmp_path):
    first, second = ([SpooledMessage("readings", "weir", bytes([number]) * 4000)] * 10 for number in (1, 2))
    with closing(Spool(tmp_path, 10**9)) as spool:
        await spool.append(first)
        spool._db.execute("PRAGMA max_page_count=16")  # SQLite then fails as it does on a full disk
        with pytest.raises(Full, match="disk is full"):
            await spool.append(second)
        mark, kept = await spool.oldest(10**6)
        assert kept == first and spool.problem

        await spool.remove(mark)
        await spool.append(second)
        assert not spool.problem
    with closing(Spool(tmp_path, 10**9)) as spool:
        assert (spool.messages, spool.bytes, (await spool.oldest(10**6))[1]) == (10, 40_000, second)
