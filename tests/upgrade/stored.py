"""The folders that release 0.1.0 wrote."""

import tarfile
from pathlib import Path

import msgspec
import redis


def unpack(name, folder):
    with tarfile.open(Path(__file__).with_name(name)) as archive:
        archive.extractall(folder, filter="data")
    return folder


def load_into_redis(folder, url, prefix):
    with redis.Redis.from_url(url) as client:
        for key, kind, content in msgspec.msgpack.decode((folder / "redis.msgpack").read_bytes()):
            key = prefix.encode() + key.removeprefix(b"dam")
            if kind == b"hash":
                client.hset(key, mapping=content)
            else:
                for id, fields in content:
                    client.xadd(key, fields, id)
