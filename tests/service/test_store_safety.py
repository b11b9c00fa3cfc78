"""Stores as they come: a Redis with a restricted user or careless settings, and an old SQLite."""

import sqlite3
from pathlib import Path

import pytest
import redis

from damstream.errors import InputError
from damstream.store import StoreError, Write, open_store
from tests.servers import RedisServer
from tests.servers.old_sqlite import run_with_sqlite

SAFE = ("appendonly", "yes", "appendfsync", "always", "maxmemory-policy", "noeviction")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def admin(server):
    with redis.Redis.from_url(server.url) as client:
        client.config_set(*SAFE)
        yield client


@pytest.fixture
def user(server, admin, prefix):
    """Opens the store as a user with these rules."""

    def open_as(*rules):
        admin.execute_command("ACL SETUSER", prefix, "reset", "on", ">secret", f"~{prefix}:*", *rules)
        return open_store(f"redis://{prefix}:secret@{server.address}", prefix)

    return open_as


def test_a_user_without_the_dangerous_commands_can_do_everything(user, caplog):
    with user("+@all", "-@dangerous") as store:
        store.require_safe()
        assert store.dangers() == []
        assert "make sure that it has: maxmemory-policy noeviction, appendonly yes, appendfsync always" in caplog.text
        store.swap_config("a", None, b"config")
        store.commit([store.claim(0)], {"a": Write({"doc/a": b"1", "page/1": b"2"}, (), {"alarms": [b"{}"]})})
        store.set_cursor("a", "sink", b"1")
        store.set_session("key", b"who", 60)
        store.load("b", dump := store.dump("a"))
        assert store.dump("b") == dump and dict(store.entries("b")) == dump.entries


@pytest.mark.parametrize(("rule", "named"), [("-@scripting", "EVAL"), ("-@stream", "XADD"), ("-hdel", "HDEL")])
def test_a_user_who_could_not_finish_a_commit_is_refused_at_start(user, rule, named):
    with user("+@all", rule) as store, pytest.raises(InputError, match=f"may not run {named}.*-@dangerous"):
        store.require_safe(allow_loss=True)


def test_a_user_with_no_right_to_the_keys_is_told_what_to_grant(user):
    with pytest.raises(StoreError, match="give it `~test-"):
        user("+@all", "resetkeys")


@pytest.mark.parametrize(
    ("setting", "rules", "fix"),
    [
        (("maxmemory-policy", "allkeys-lru"), (), "noeviction"),
        (("maxmemory-policy", "allkeys-random"), ("-config",), "noeviction"),
        (("appendonly", "no"), ("-config",), "appendonly yes"),
        (("appendonly", "no"), ("-info",), "appendonly yes"),
        (("appendfsync", "everysec"), (), "appendfsync always"),
    ],
)
def test_a_redis_known_to_lose_commits_is_refused_unless_that_is_meant(admin, user, setting, rules, fix):
    admin.config_set(*setting)
    with user("+@all", *rules) as store:
        with pytest.raises(InputError, match=f"{fix}.*--allow-unsafe-redis"):
            store.require_safe()
        store.require_safe(allow_loss=True)
        assert store.dangers() == []


def test_a_danger_that_was_not_there_at_start_is_not_meant(admin, user):
    admin.config_set("appendfsync", "everysec")
    with user("+@all") as store:
        store.require_safe(allow_loss=True)
        admin.config_set("maxmemory-policy", "allkeys-lru")
        [danger] = store.dangers()
    assert "evict" in danger


def test_a_hidden_config_and_a_policy_that_spares_the_state_are_no_dangers(admin, user, caplog):
    admin.config_set("maxmemory-policy", "volatile-lru")
    with user("+@all", "-config") as store:
        store.require_safe()
        assert store.dangers() == []
    assert "make sure that it has: appendfsync always" in caplog.text


@pytest.mark.parametrize("version", ["3.24.0", "3.34.0"])
def test_the_store_works_on_an_old_sqlite(version, tmp_path):
    suite = (Path(__file__).with_name("test_store.py"), "-k", "sqlite", "--basetemp", tmp_path)
    done = run_with_sqlite(
        version, "import pytest; sys.exit(pytest.main(['-p', 'no:cacheprovider', *sys.argv[1:]]))", *suite
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_an_older_sqlite_is_refused_at_start(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 23, 1))
    with pytest.raises(InputError, match=r"needs 3\.24 or later"):
        open_store(tmp_path / "data")
    assert not (tmp_path / "data").exists()
