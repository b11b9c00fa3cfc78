"""The faults. Each takes a rig and a seeded `Random`, and returns only once it has been seen to strike."""

import json
import re
import signal
import time
from contextlib import suppress
from functools import partial

import psutil
import redis

from damstream.engine import Engine
from damstream.store import StoreError, Write
from tests.faults.rigs import PATIENCE
from tests.faults.traffic import FRAIL, LARGE
from tests.servers.damstream import eventually
from tests.service.faulty import SESSION


def _sites(victim, named=r"dam-\d+"):
    """By default, only those that are under load."""
    return re.findall(rf'damstream_points\{{site="({named})"', victim.request("/metrics")[1])


def _busy(rig, random):
    return random.choice(eventually(lambda: list(filter(_sites, rig.running())), PATIENCE))


def _kill_at(moment, rig, random):
    victim = _busy(rig, random)
    victim.arm(f"crash-{moment}")
    assert victim.ended() == -signal.SIGKILL
    victim.start()


def kill(rig, random):
    victim = _busy(rig, random)
    victim.kill()
    victim.start()


def kill_twice(rig, random):
    """The second comes about when the sites of the first are being taken over."""
    kill(rig, random)
    time.sleep(random.uniform(0, 1 + SESSION * (len(rig.victims) > 1)))
    victim = random.choice(rig.running())
    victim.kill()
    victim.start()


def sigterm(rig, random):
    victim = _busy(rig, random)
    assert victim.stop() == 0, victim.output()[-3000:]
    victim.start()


def join_or_leave(rig, random):
    """Two to four workers run."""
    running, idle = rig.running(), [victim for victim in rig.victims if not victim.process]
    if idle and (len(running) == 2 or random.random() < 0.5):
        idle[0].start()
    else:
        assert random.choice(running).stop() == 0


def _wake_when_replaced(rig, victim):
    eventually(lambda: psutil.Process(victim.process.pid).status() == psutil.STATUS_STOPPED, PATIENCE)
    time.sleep(SESSION)
    rig.await_commits()
    victim.signal(signal.SIGCONT)


def freeze(rig, random):
    victim = _busy(rig, random)
    victim.signal(signal.SIGSTOP)
    _wake_when_replaced(rig, victim)


def freeze_within_a_commit(rig, random):
    victim = _busy(rig, random)
    victim.arm(f"freeze-after-step-{random.randint(1, 3)}")
    _wake_when_replaced(rig, victim)


def freeze_at_the_archive(rig, random):
    """On waking, it must neither write over its successor's rows nor have its own taken for committed."""
    victim = _busy(rig, random)
    victim.arm(f"freeze-{random.choice(['before', 'after'])}-archive")
    _wake_when_replaced(rig, victim)


def freeze_while_loading(rig, random):
    victim = _busy(rig, random)
    victim.arm("freeze-before-reading")
    other = random.choice([each for each in rig.running() if each is not victim])
    assert other.stop() == 0
    other.start()
    _wake_when_replaced(rig, victim)


def disk_full(rig, random):
    serve = rig.victims[0]
    before = serve.metric("damstream_commit_failures_total")
    serve.arm("disk-full")
    eventually(lambda: serve.metric("damstream_commit_failures_total") > before)
    time.sleep(2)


def _spoil_refresh(how, rig, random):
    sign = {"crashes": "failed (its process ended", "hangs": "failed (it took more than"}[how]

    def failures():
        return sum(victim.log.read_text().count(sign) for victim in rig.running())

    def struck():
        """Asked for again and again, since the site may move, and a sound refresh may be under way."""
        victim.arm(f"refresh-{how}")
        rig.ask_for_refreshes(_sites(victim)[:1])
        time.sleep(2)
        return failures() > before

    before, victim = failures(), _busy(rig, random)
    eventually(struck, PATIENCE)


def _restart(name, end, rig, random, down=0):
    server = getattr(rig, name)
    getattr(server, end)()
    if not rig.stopping.wait(down + random.uniform(0, 3)):  # or it would outlive a run that has failed
        server.start()


def redis_out_of_memory(rig, random):
    with redis.Redis.from_url(rig.redis.url) as client:

        def refusals():
            return client.info("errorstats").get("errorstat_OOM", {}).get("count", 0)

        before = refusals()
        # Just full, so that some commits may still fit.
        client.config_set("maxmemory", client.info("memory")["used_memory"] - random.choice([0, 200_000]))
        time.sleep(random.uniform(0.5, 3))
        if refusals() == before:
            client.config_set("maxmemory", 1)
            eventually(lambda: refusals() > before, PATIENCE)
        client.config_set("maxmemory", 0)


def webhook_down(rig, random):
    before, rig.webhook.status = len(rig.webhook.requests), 503
    eventually(lambda: len(rig.webhook.requests) > before, PATIENCE)
    time.sleep(random.uniform(0, 3))
    rig.webhook.status = 200


def _owner(rig, site):
    return eventually(lambda: [victim for victim in rig.running() if _sites(victim, site)], PATIENCE)[0]


def _awaiting_alarms(rig, site):
    """A function that waits until, from now on, the webhook has got so many alarms of a kind in a state."""
    start = len(rig.webhook.bodies)

    def count(*wanted):
        return len(
            {each["id"] for each in rig.webhook.bodies[start:] if (each["site"], each["kind"], each["state"]) == wanted}
        )

    return lambda number, kind, state: eventually(lambda: count(site, kind, state) >= number, PATIENCE)


def storm(rig, random):
    """Every point of the large site breaches in one scan, and its owner is killed as the alarms begin to go out."""
    traffic, await_alarms = rig.traffic, _awaiting_alarms(rig, LARGE)
    points = traffic.points[LARGE]
    rig.send([traffic.scan(LARGE)])
    victim = _owner(rig, LARGE)
    rig.send([traffic.scan(LARGE, points)])
    await_alarms(1, "limit", "raised")
    victim.kill()
    victim.start()
    await_alarms(len(points), "limit", "raised")
    rig.send(traffic.recovery(LARGE))
    await_alarms(len(points), "limit", "cleared")


def _despite_outages(work):
    """The first true result of something that uses the store, which another lane may have stopped."""

    def attempt():
        with suppress(StoreError):
            return work()

    return eventually(attempt, PATIENCE)


def damaged_site(rig, random):
    """The frail site's state is spoiled. A breach comes while it is set aside, and then a backup is restored."""
    store, traffic, await_alarms = rig.store, rig.traffic, _awaiting_alarms(rig, FRAIL)
    layout = random.choice([b"\x00 not JSON", b'{"format": 999}'])

    def backup_with(time):
        backup = store.dump(FRAIL)
        return (Engine.restore(backup.entries.items()).latest()["time"] == time * 1_000_000).all() and backup

    def restored():
        if store.snapshot(FRAIL)["layout"] == layout:  # or a restore that seemed to fail would be made twice
            assert store.snapshot(FRAIL) == damaged, "the damaged state was written to"
            rig.archive.release(FRAIL)
            store.load(FRAIL, backup)
        return True

    rig.send([calm := traffic.scan(FRAIL)])
    backup = _despite_outages(partial(backup_with, json.loads(calm.payload)["time"]))
    traffic.sent.damaged.append(FRAIL)
    _despite_outages(lambda: store.commit([], {FRAIL: Write({"layout": layout})}) or True)
    victim = _owner(rig, FRAIL)
    assert victim.stop() == 0
    victim.start()
    await_alarms(1, "service", "raised")
    damaged = _despite_outages(lambda: store.snapshot(FRAIL))

    rig.send([breach := traffic.scan(FRAIL, ["P1"], set_aside=True)])
    await_alarms(1, "limit", "raised")
    rig.await_commits()  # of the other sites
    with rig.ready_for_restore():
        _despite_outages(restored)
    await_alarms(1, "service", "cleared")
    rig.send([breach, *traffic.recovery(FRAIL)])  # again, as its rejection asks
    await_alarms(2, "limit", "cleared")


def _kills_within_a_commit(count):
    moments = [*(f"after step {step}" for step in (1, 2, 3, 4)), "before archive", "after archive"]
    return {f"kill -9 {moment}": (partial(_kill_at, moment.replace(" ", "-")), count) for moment in moments}


_OF_ANY_PROCESS = {
    "kill -9 at any moment": (kill, 3),
    "kill -9 twice running": (kill_twice, 2),
    "SIGTERM": (sigterm, 3),
    "refresh crashes": (partial(_spoil_refresh, "crashes"), 1),
    "refresh hangs": (partial(_spoil_refresh, "hangs"), 1),
    "alarm storm": (storm, 1),
    "damaged site": (damaged_site, 1),
}

# Each lane's faults by name, with how many of each a round has. The lanes run side by side.
LANES = {
    "worker": _OF_ANY_PROCESS
    | _kills_within_a_commit(2)
    | {
        "joins or leaves": (join_or_leave, 4),
        "frozen at any moment": (freeze, 1),
        "frozen within a commit": (freeze_within_a_commit, 3),
        "frozen at the archive's write": (freeze_at_the_archive, 2),
        "frozen while loading": (freeze_while_loading, 1),
    },
    "server": {
        "Kafka killed": (partial(_restart, "kafka", "kill"), 1),
        "Kafka stopped": (partial(_restart, "kafka", "stop"), 1),
        "Kafka down until requests time out": (partial(_restart, "kafka", "kill", down=25), 1),
        "Redis killed": (partial(_restart, "redis", "kill"), 3),
        "Redis stopped": (partial(_restart, "redis", "stop"), 1),
        "Redis out of memory": (redis_out_of_memory, 4),
        "PostgreSQL killed": (partial(_restart, "postgres", "kill"), 3),
        "PostgreSQL stopped": (partial(_restart, "postgres", "stop"), 1),
        "webhook down": (webhook_down, 2),
    },
    # It is back within a second, where workers wait for a rebalance.
    "serve": _OF_ANY_PROCESS | _kills_within_a_commit(8) | {"disk full": (disk_full, 2)},
}
