"""The store that workers share.

Keys, after the prefix: `settings`, `configs`, `archive` (its identity and name), `claim:N`, `session:KEY`, and for each
site the hashes `state:SITE`, `pages:SITE`, `counts:SITE` (its revision and its logs' ends) and `cursors:SITE`, and the
streams `log:NAME:SITE`.
"""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.resources import files
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import quote

import platformdirs
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from damstream import clock
from damstream.archive import Archive, open_archive
from damstream.errors import Fenced, InputError, StoreError
from damstream.state import BULK, DamagedState
from damstream.store.base import LOGS, Claim, Dump, LogEnds, Store, Write, blocks
from damstream.store.redis_safety import durability, refused_commands

logger = logging.getLogger(__name__)

_COMMIT = files(__package__).joinpath("commit.lua").read_text()
_SWAP_CONFIG = """
if (redis.call('HGET', KEYS[1], ARGV[1]) or '') ~= ARGV[2] then return 0 end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[3])
return redis.call('HINCRBY', KEYS[2], 'catalog', 1)
"""
_MOST_ARGUMENTS = 4000  # Lua unpacks fewer than 8,000 values

_Argument = bytes | str | int


class RedisStore(Store):
    def __init__(self, url: str, prefix: str) -> None:
        self.address, self.prefix = url, prefix
        self._permissions = f"give it `~{prefix}:* +@all -@dangerous`"
        self._meant: list[str] = []  # the dangers that the operator has allowed
        try:
            # No retries: only the host knows what to do about a commit that may or may not have been made.
            self._redis = redis.Redis.from_url(
                url, protocol=2, socket_connect_timeout=5, socket_timeout=30, retry=Retry(NoBackoff(), 0)
            )
            self._redis.connection_pool.make_connection()  # finds options that the URL may not have
        except (ValueError, TypeError):
            # Its own message can quote the URL, password and all.
            raise InputError(
                "the Redis URL is not understood; write redis://[USER:PASSWORD@]HOST:PORT[/DB], or rediss:// for TLS, "
                "and percent-encode any of / ? # @ in the password"
            ) from None
        self._commit = self._redis.register_script(_COMMIT)
        self._check_format()

    def _key(self, *parts: object) -> str:
        return ":".join(map(str, (self.prefix, *parts)))

    @contextmanager
    def _client(self, site: str | None = None) -> Iterator[Any]:
        """Name the `site` if only its own keys are used.

        It is given as `Any`: redis-py's hints have each reply as text or bytes, and miss that a pipeline chains.
        """
        try:
            yield self._redis
        except redis.AuthenticationError:
            raise InputError("Redis refused the user or password, or wants one; give it in the Redis URL") from None
        except redis.exceptions.NoPermissionError as error:
            raise StoreError(f"Redis: {str(error).rstrip('.')}; {self._permissions}") from error
        except redis.RedisError as error:
            if site is not None and "WRONGTYPE" in str(error):
                raise DamagedState(site, "one of its Redis keys holds another kind of value") from error
            raise StoreError(f"Redis: {str(error).rstrip('.')}") from error

    def setting(self, name: str, value: int) -> int:
        with self._client() as client:
            # Read first: a full Redis refuses even a write that would change nothing.
            while (found := client.hget(self._key("settings"), name)) is None:
                client.hsetnx(self._key("settings"), name, value)
            return int(found)

    def configs(self) -> dict[str, bytes]:
        with self._client() as client:
            return _named(client.hgetall(self._key("configs")))

    def swap_config(self, site: str, old: bytes | None, new: bytes) -> bool:
        with self._client() as client:
            return bool(client.eval(_SWAP_CONFIG, 2, self._key("configs"), self._key("settings"), site, old or "", new))

    def claim(self, partition: int) -> Claim:
        key = self._key("claim", partition)
        with self._client() as client:
            steps = client.pipeline().hincrby(key, "epoch").hincrby(key, "commits", 0).hget(key, "position")
            epoch, commits, position = steps.execute()
        return Claim(partition, epoch, commits, position or b"")

    def latest_claim(self, partition: int) -> Claim:
        with self._client() as client:
            epoch, commits, position = client.hmget(self._key("claim", partition), "epoch", "commits", "position")
        return Claim(partition, int(epoch or 0), int(commits or 0), position or b"")

    def archive(self, address: str | None = None, *, create: bool = True) -> Archive:
        """Raises `InputError` if the state goes with another archive."""
        bound, default = self._bound_archive(), self.default_archive()
        if bound and not (address or default.exists()):
            raise self._other_archive(bound, "no --archive is given")
        archive = open_archive(address or default, create=create)
        if bound and bound[0] != archive.identity:
            archive.close()
            raise self._other_archive(bound, f"{archive.name} is another")
        return archive

    def default_archive(self) -> Path:
        """A file in the user's data folder, which only services with this Redis and this prefix share."""
        given = self._redis.connection_pool.connection_kwargs
        server = given.get("path") or f"{given.get('host', 'localhost')}-{given.get('port', 6379)}"
        folder = quote(f"{server}-{given.get('db', 0)}", safe="")
        return platformdirs.user_data_path("damstream") / "archives" / folder / f"{self.prefix}.sqlite"

    def bind_archive(self, archive: Archive) -> None:
        while not (bound := self._bound_archive()):
            with self._client() as client:
                client.set(self._key("archive"), f"{archive.identity} {archive.name}", nx=True)
        if bound[0] != archive.identity:
            raise self._other_archive(bound, f"{archive.name} is another")

    def _bound_archive(self) -> list[str] | None:
        """Its identity, and its name as the first worker knew it."""
        with self._client() as client:
            stored = client.get(self._key("archive"))
        return stored.decode().split(" ", 1) if stored else None

    def _other_archive(self, bound: list[str], instead: str) -> InputError:
        return InputError(
            f"the state in Redis goes with the archive that was made at {bound[-1]}, and {instead}. Give every worker "
            "the same --archive; on several machines it must be PostgreSQL. If that archive is lost for good, delete "
            f"the Redis key {self._key('archive')}, and then restore your backups"
        )

    def commit(self, claims: Sequence[Claim], writes: Mapping[str, Write]) -> LogEnds:
        arguments: list[_Argument] = [len(claims)]
        for claim in claims:
            arguments += self._key("claim", claim.partition), claim.epoch, claim.commits, claim.position
        for site, write in writes.items():
            arguments += self._operations(site, write)
        with self._client():
            result = self._commit(args=arguments)
        if isinstance(result, bytes):
            key = result.decode()
            site = next(site for site in writes if key in self._site_keys(site))
            raise DamagedState(site, f"the Redis key {key} is not as it was left")
        if isinstance(result, int):
            claim = claims[result - 1]
            raise Fenced(f"partition {claim.partition} is no longer held under epoch {claim.epoch}")
        logs = [(site, log, records) for site, write in writes.items() for log, records in write.append.items()]
        return dict(zip([(site, log) for site, log, records in logs for _ in blocks(records)], result, strict=True))

    def _site_keys(self, site: str) -> dict[str, bytes]:
        """Each with its Redis type."""
        hashes = {self._key(kind, site): b"hash" for kind in ("state", "pages", "counts", "cursors")}
        return hashes | {self._key("log", name, site): b"stream" for name in LOGS}

    def _check_keys(self, site: str) -> None:
        """Raise `DamagedState` for keys that commit.lua would refuse.

        Otherwise the site would load, fail at its first commit, and be loaded again without end.
        """
        with self._client(site) as client:
            for key, kind in self._site_keys(site).items():
                if client.type(key) not in (kind, b"none"):
                    raise DamagedState(site, f"the Redis key {key} holds another kind of value")
        self.revision(site)
        for name in LOGS:
            beyond = self.read_log(site, name, self.log_end(site, name), 1)
            if beyond and beyond[0][0] > self.log_end(site, name):  # asked again, as a commit may have come between
                raise DamagedState(
                    site, f"its {name} log is longer than the Redis key {self._key('counts', site)} says"
                )

    def _operations(self, site: str, write: Write) -> list[_Argument]:
        """A site's part of the arguments of commit.lua."""
        counts = self._key("counts", site)
        operations = _operation("HINCRBY", counts, ["revision", 1])
        for key, paged in ((self._key("state", site), False), (self._key("pages", site), True)):
            operations += _operation("HDEL", key, [name for name in write.delete if name.startswith(BULK) == paged])
            put = [entry for entry in write.put.items() if entry[0].startswith(BULK) == paged]
            operations += _operation("HSET", key, list(chain.from_iterable(put)))
        for log, records in write.append.items():
            for count, block in blocks(records):
                operations += _operation("APPEND", self._key("log", log, site), [counts, log, count, block, LOGS[log]])
        return operations

    def entries(self, site: str) -> Iterator[tuple[str, bytes]]:
        self._check_keys(site)
        yield from self.snapshot(site, ()).items()
        with self._client(site) as client:
            for key, value in client.hscan_iter(self._key("pages", site), count=100):
                yield key.decode(), value

    def snapshot(self, site: str, pages: Iterable[str] | None = None) -> dict[str, bytes]:
        with self._client(site) as client:
            reads = client.pipeline().hgetall(self._key("state", site))
            if pages is None:
                state, windows = reads.hgetall(self._key("pages", site)).execute()
                return _named(state | windows)
            names = list(pages)
            state, values = reads.hmget(self._key("pages", site), [*names, ""]).execute()  # HMGET needs a field
        return _named(state) | {name: value for name, value in zip(names, values, strict=False) if value is not None}

    def _pages(self, site: str, keys: Sequence[str]) -> list[bytes | None]:
        with self._client(site) as client:
            return client.hmget(self._key("pages", site), keys)

    def revision(self, site: str) -> int:
        return self.log_end(site, "revision")

    def log_end(self, site: str, log: str) -> int:
        with self._client(site) as client:
            count = client.hget(self._key("counts", site), log) or b"0"
        if not count.isdigit():
            raise DamagedState(site, f"the Redis key {self._key('counts', site)} has no number for {log}")
        return int(count)

    def _blocks(self, site: str, log: str, after: int) -> Iterator[tuple[int, bytes]]:
        with self._client(site) as client:
            while found := client.xrange(self._key("log", log, site), after + 1, "+", count=100):
                for name, fields in found:
                    after = int(name.removesuffix(b"-0"))
                    yield after, fields[b""]

    def cursors(self, site: str) -> dict[str, bytes]:
        with self._client(site) as client:
            return _named(client.hgetall(self._key("cursors", site)))

    def set_cursor(self, site: str, sink: str, cursor: bytes) -> None:
        with self._client(site) as client:
            client.hset(self._key("cursors", site), sink, cursor)

    def session(self, key: str) -> bytes | None:
        with self._client() as client:
            return client.get(self._key("session", key))

    def set_session(self, key: str, value: bytes, seconds: int) -> None:
        with self._client() as client:
            client.set(self._key("session", key), value, ex=seconds)

    def delete_session(self, key: str) -> None:
        with self._client() as client:
            client.delete(self._key("session", key))

    def load(self, site: str, dump: Dump) -> None:
        logs = {log: [record for _, record in records] for log, records in dump.logs.items()}
        revision = clock.wall()  # higher than any that a damaged count may have been
        with suppress(DamagedState):
            revision = self.revision(site)
        with self._client() as client:
            steps = client.pipeline()
            for claim in client.scan_iter(self._key("claim", "*"), count=1000):
                steps.hincrby(claim, "epoch")
            steps.hset(self._key("configs"), site, dump.config).hincrby(self._key("settings"), "catalog")
            steps.delete(*self._site_keys(site)).hset(self._key("counts", site), "revision", revision)
            for log in LOGS:
                steps.hset(self._key("counts", site), log, dump.logs[log][0][0] - 1 if logs.get(log) else 0)
            for sink, cursor in dump.cursors.items():
                steps.hset(self._key("cursors", site), sink, cursor)
            steps.eval(_COMMIT, 0, 0, *self._operations(site, Write(dump.entries, (), logs))).execute()

    def require_safe(self, *, allow_loss: bool = False) -> None:
        with self._client() as client:
            if refused := refused_commands(client, self._key("scratch")):
                raise InputError(f"the Redis user may not run {', '.join(refused)}; {self._permissions}")
            dangers, hidden = durability(client, self._key("scratch"))
        if dangers and not allow_loss:
            raise InputError(f"{'. '.join(dangers)}. If you mean to run with that risk, add --allow-unsafe-redis")
        for danger in dangers:
            logger.warning("%s", danger)
        if hidden:
            logger.warning("Redis hides some settings from this user; make sure that it has: %s", ", ".join(hidden))
        self._meant = dangers

    def dangers(self) -> list[str]:
        with self._client() as client:
            dangers = durability(client, self._key("scratch")).dangers
        return [danger for danger in dangers if danger not in self._meant]

    def close(self) -> None:
        self._redis.close()


def _operation(name: str, key: str, arguments: list[_Argument]) -> list[_Argument]:
    operation: list[_Argument] = []
    for start in range(0, len(arguments), _MOST_ARGUMENTS):
        part = arguments[start : start + _MOST_ARGUMENTS]
        operation += name, key, len(part), *part
    return operation


def _named(fields: Mapping[bytes, bytes]) -> dict[str, bytes]:
    return {name.decode(): value for name, value in fields.items()}
