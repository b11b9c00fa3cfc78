"""Readings are compared as (channel, time, value) in the words of a person: "dry" and "not_read" stand for a value."""

import json

import pytest

from damstream.intake.files import read_files
from damstream.intake.messages import Decoder
from tests.intake.dam import NOW, dam, listed


@pytest.fixture
def read(tmp_path):
    def read(*contents, site=None):
        paths = [tmp_path / f"{number}.csv" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        site = site or dam()
        table = read_files(site, paths, now=NOW)
        return table._replace(readings=listed(site, table.readings))

    return read


@pytest.fixture
def decode():
    """Gives the readings and the rejections of some messages."""

    def decode(*messages, site=None, now=NOW):
        site = site or dam()
        payloads = [each if each is None or isinstance(each, bytes) else json.dumps(each).encode() for each in messages]
        decoded = Decoder({site.id: site}).decode(payloads, now, str)
        return [row for batch in decoded.batches for row in listed(site, batch.readings)], decoded.rejected

    return decode


@pytest.fixture(params=["file", "message"])
def take(request, read, decode):
    """The same rows of (time, name, value) through either door. Gives the readings and the reasons of the rejected."""

    def take(*rows, site=None):
        if request.param == "file":
            lines = "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in rows)
            readings, rejected, *_ = read("time,point,value\n" + lines, site=site)
        else:
            message = [{"site": "dam", "time": time, "point": name, "value": value} for time, name, value in rows]
            readings, rejected = decode(message, site=site)
        return readings, [each.reason for each in rejected]

    return take
