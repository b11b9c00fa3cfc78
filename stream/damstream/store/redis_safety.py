"""Whether a Redis, and our user on it, can be trusted with the only copy of the sites' state."""

from typing import NamedTuple

import redis


class Durability(NamedTuple):
    dangers: list[str]  # ways in which Redis is known to lose commits, each with its fix
    hidden: list[str]  # the settings that could not be read, each with the value that it should have


def durability(client: redis.Redis, scratch: str) -> Durability:
    """Managed services disable CONFIG, and a user with `-@dangerous` has neither that nor INFO."""
    client.exists(scratch)  # refused while Redis is loading, when INFO says that it keeps no log
    steps = client.pipeline(transaction=False)
    steps.info()
    steps.config_get("append*")  # Redis 6 takes one pattern at a time
    steps.config_get("maxmemory-policy")
    info, config, memory = (reply if isinstance(reply, dict) else {} for reply in steps.execute(raise_on_error=False))
    policy = memory.get("maxmemory-policy", info.get("maxmemory_policy"))
    logged = config.get("appendonly", {0: "no", 1: "yes"}.get(info.get("aof_enabled", -1)))
    fsync = config.get("appendfsync")

    dangers = []
    if policy and policy.startswith("allkeys"):  # the volatile policies evict only keys that expire: the page's logins
        dangers.append(f"Redis may evict the sites' state (policy {policy}): set `maxmemory-policy noeviction`")
    if logged == "no":
        dangers.append("Redis forgets commits when it restarts: set `appendonly yes` and `appendfsync always`")
    elif fsync not in (None, "always"):
        dangers.append(f"Redis may forget commits in a crash (appendfsync is {fsync}): set `appendfsync always`")
    wanted = {"maxmemory-policy noeviction": policy, "appendonly yes": logged, "appendfsync always": fsync}
    return Durability(dangers, [setting for setting, found in wanted.items() if found is None])


def refused_commands(client: redis.Redis, scratch: str) -> list[str]:
    """Which of the commands that the store needs this user may not run. Each is tried on the key `scratch`."""
    commands: list[tuple[str | int, ...]] = [
        ("SET", scratch, 1, "EX", 60),
        ("GET", scratch),
        ("TYPE", scratch),
        ("EXISTS", scratch),
        # Redis checks the permission first, and then refuses these because the key holds a string.
        *((name, scratch, "field") for name in ("HGET", "HMGET", "HDEL")),
        *((name, scratch, "field", 1) for name in ("HSET", "HSETNX", "HINCRBY")),
        ("HGETALL", scratch),
        ("HSCAN", scratch, 0),
        ("XADD", scratch, "*", "field", 1),
        ("XRANGE", scratch, "-", "+"),
        ("EVAL", "return 0", 0),
        ("EVALSHA", "0" * 40, 0),
        ("SCRIPT LOAD", "return 0"),
        ("MULTI",),
        ("EXEC",),
        ("DEL", scratch),
    ]
    steps = client.pipeline(transaction=False)
    for command in commands:
        steps.execute_command(*command)
    replies = zip(commands, steps.execute(raise_on_error=False), strict=True)
    return [str(command[0]) for command, reply in replies if isinstance(reply, redis.exceptions.NoPermissionError)]
