"""The archive against a dict, through random batches, crashes and renames."""

import random

import numpy as np
import pytest

from damstream.archive.frames import pages
from damstream.clock import HOUR
from damstream.types.readings import Status
from tests.archive.rows import START, Owner, listed, revisions


def a_batch(chance, ids, kept, now):
    """New and late readings, corrections and voids, and the forecasts of rows that are there already."""
    kept, parts = dict(kept), []
    for _ in range(chance.randint(1, 3)):
        rows, statuses = [], []
        for _ in range(chance.choice([1, 5, 40])):
            channel, hour = chance.randrange(len(ids)), chance.choice([now, now, chance.randint(0, now)])
            number = sum((channel, hour, each) in kept for each in range(20))
            value, status = chance.random(), chance.choice([Status.MEASURED] * 5 + [Status.VOID])
            if number and chance.random() < 0.4:
                number = chance.randrange(number)  # sent again with another value, which must change nothing
            kept.setdefault((channel, hour, number), (value, status))
            rows.append((ids[channel], hour, value, number))
            statuses.append(status)
        parts.append(revisions(ids, *rows, status=statuses))
    return parts, kept


@pytest.mark.parametrize("seed", range(2))
def test_every_way_of_reading_gives_what_was_committed(archive, sql, seed):
    chance, kept, entries, log = random.Random(seed), {}, {}, []
    ids = [f"P{number}" for number in range(20)]
    owner, neighbour = Owner(archive), Owner(archive, "other")
    for now in range(50):
        renames = {chance.choice(ids): f"new{now}"} if chance.random() < 0.2 else {}
        new_ids = [renames.get(each, each) for each in ids]
        parts, new_kept = a_batch(chance, new_ids, kept, now)
        gone, key = chance.sample("abcd", 2)
        changes = {"renames": renames, "put": {key: b"%d" % now}, "delete": [gone], "append": {"audit": [b"%d" % now]}}
        if chance.random() < 0.25:
            owner.write(*parts, **changes)
            assert not owner.claim().ahead
        else:
            owner.commit(*parts, **changes)
            ids, kept, log = new_ids, new_kept, [*log, b"%d" % now]
            entries = {each: value for each, value in entries.items() if each != gone} | changes["put"]
        neighbour.commit(revisions(ids, (ids[0], now, -1.0)))
        assert owner.writer.entries() == entries

    site = archive.site("dam")
    assert site.log("audit") == list(enumerate(log, 1))
    every = [(ids[channel], hour, value, n) for (channel, hour, n), (value, _) in sorted(kept.items())]
    top = {row[:2]: row for row in every}
    standing = [row for row in top.values() if kept[ids.index(row[0]), row[1], row[3]][1] != Status.VOID]

    assert site.count() == len(every)
    assert owner.in_force(*ids) == list(top.values())
    within = site.between(ids, START + 10 * HOUR, START + 20 * HOUR)
    assert listed(ids, within) == [row for row in top.values() if 10 <= row[1] < 20]
    channel, hour = np.divmod(np.array(chance.sample(range(20 * 50), 400), np.int32), 50)
    asked = {(ids[c], h) for c, h in zip(channel, hour, strict=True)}
    found = site.find(ids, channel, START + hour.astype(np.int64) * HOUR)
    assert sorted(listed(ids, found)) == sorted(row for place, row in top.items() if place in asked)
    channel = np.arange(19, -1, -1, dtype=np.int32)
    for most in (1, 7, 2**40):
        wanted = [[row for row in top.values() if row[0] == ids[c] and row[1] > c][:most] for c in range(20)]
        found = site.after(ids, channel, START + channel.astype(np.int64) * HOUR, most)
        assert listed(ids, found) == [row for rows in wanted for row in rows]
    times = {each: [START + row[1] * HOUR for row in every if row[0] == each] for each in sorted(ids)}
    assert site.channels() == [(each, min(own), max(own)) for each, own in times.items()]

    for view, wanted in ("reading_revisions", every), ("readings", standing):
        query = f"SELECT point, (micros - {START}) / {HOUR}, value, revision FROM {view} WHERE site = 'dam'"
        assert sorted(sql(query)) == sorted(wanted)
        for limit in (37, 10_000):
            frames = list(pages(site, revisions=wanted is every, limit=limit))
            assert all(len(frame) == limit for frame in frames[:-1])
            paged = [row for frame in frames for row in frame.select("time", "point", "revision", "value").rows()]
            assert paged == sorted((START + h * HOUR, point, n, value) for point, h, value, n in wanted)
