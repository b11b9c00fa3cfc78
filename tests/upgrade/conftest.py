"""Each file of tests has its own `stored`: the folder that 0.1.0 wrote."""

import json

import pytest

from tests.terminal import run
from tests.upgrade.stored import load_into_redis


@pytest.fixture
def expected(stored):
    return json.loads((stored / "expected.json").read_bytes())


@pytest.fixture(params=["sqlite", "redis", "backup"])
def address(request, stored, prefix):
    """Of a store that has the site."""
    address = stored / "data"
    if request.param == "backup":
        run("restore", stored / "site.backup", "--data", address := stored / "restored")
    elif request.param == "redis":
        load_into_redis(stored, address := request.getfixturevalue("redis_url"), prefix)
    return address
