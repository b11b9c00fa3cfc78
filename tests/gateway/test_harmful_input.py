"""One bad input stops only itself, under caps on memory and CPU time."""

import subprocess
import sys
from contextlib import closing

import pytest

from damstream.errors import InputError
from damstream.gateway.file_process import FileProcess
from damstream.intake.files import read_contents
from tests.gateway import harmful
from tests.gateway.test_folder import SITE, TOA5, Watched, rows, values

# Well below the defaults, so that a file which is merely within those fails its test.
MEMORY, SECONDS = 700 << 20, 12


@pytest.fixture(scope="module")
def process():
    with closing(FileProcess(MEMORY, SECONDS)) as process:
        yield process


@pytest.fixture
def watched(tmp_path, process):
    return Watched(tmp_path, process, grace=0)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param(lambda: harmful.workbook("XFD1048576"), "column XFD and row 1048576", id="stray cell"),
        pytest.param(harmful.stray_cell_without_address, "needs more than 700 MB", id="stray cell without address"),
        pytest.param(harmful.zip_bomb, "unpacks to over 1 GB", id="zip bomb"),
        pytest.param(harmful.parquet_bomb, "needs more than 700 MB", id="parquet bomb"),
        pytest.param(harmful.wide_and_empty, "leave nearly all of them out", id="wide and empty"),
        pytest.param(harmful.a_key_for_each_row, "leave nearly all of them out", id="a key for each row"),
        pytest.param(lambda: b'{"time": "2020-01-01", "\\ud83d": "\\ud83d"}\n', "feed no point: ?", id="half a pair"),
    ],
)
def test_a_harmful_file_is_reported_and_the_next_one_is_read(watched, content, cause):
    watched.append(content(), "harmful")
    watched.append(TOA5 + rows(0, 2))
    assert watched.poll() == values(0, 2)
    [rejection] = watched.rejected
    assert (rejection.reason, rejection.source) == ("unreadable_file", str(watched.path / "harmful"))
    assert cause in rejection.message
    assert watched.folder.warnings == [f"{rejection.source}: {rejection.message}"]
    (watched.path / "harmful").unlink()
    assert watched.poll() == watched.folder.warnings == []


def test_a_command_names_a_stray_cell_and_reads_one_that_is_near():
    with pytest.raises(InputError, match="column XFD and row 1048576"):
        read_contents(SITE, [("round.xlsx", harmful.workbook("XFD1", "A1048576"))])
    assert read_contents(SITE, [("round.xlsx", harmful.workbook("Z5000"))]).readings.value.tolist() == [1]


def test_half_a_surrogate_pair_costs_no_reading(watched):
    watched.append('{"time": "2020-01-01", "P1": 1, "\\ud83d": "\\ud83d"}\n{"time": "2020-01-02", "P1": "\\ud83d"}\n')
    assert watched.poll() == [1]
    assert [each.reason for each in watched.rejected] == ["bad_value"]


@pytest.mark.parametrize(
    ("content", "good", "reasons"),
    [
        pytest.param(
            harmful.BAD_LINES,
            '{"site":"weir","time":"2020-02-01","point":"P1","value":7}',
            {"not_json", "too_large"},
            id="lines",
        ),
        pytest.param(harmful.BAD_CELLS, "2020-02-01,7,", {"bad_value"}, id="cells"),
        pytest.param(harmful.CONFLICTS, "2020-02-01,7", {"conflict"}, id="conflicts"),
        pytest.param(b"time,P1\n" + b"x" * 9_000_000 + b"\n", "2020-02-01,7", {"too_large"}, id="one huge line"),
    ],
)
def test_megabytes_of_bad_lines_give_few_records_and_cost_no_good_line(watched, content, good, reasons):
    watched.append(content + good.encode() + b"\n")
    assert watched.poll()[-1] == 7
    assert {each.reason for each in watched.rejected} == reasons
    assert len(watched.rejected) < 1010


def test_a_file_that_takes_too_long_is_given_up(tmp_path):
    with closing(FileProcess(seconds=0.5)) as process:
        watched = Watched(tmp_path, process, grace=0)
        watched.append(harmful.repacked(harmful.workbook(), lambda xml: [xml, *[b"<c <c " * 2**17] * 300]))
        watched.poll()
    assert "takes more than 0.5 s" in watched.rejected[0].message


def test_a_loop_of_links_or_a_bottomless_folder_stops_no_other_file(watched):
    (watched.path / "loop").symlink_to("loop")
    (watched.path / ("deep/" * 40)).mkdir(parents=True)
    watched.append(TOA5 + rows(0, 2))
    assert watched.poll() == values(0, 2)
    assert len(watched.folder.warnings) == 2 and not watched.folder.problem


REQUESTS = """
import asyncio, resource, sys, time
from aiohttp.test_utils import TestClient, TestServer
from aiohttp.web import Application, middleware
from damstream.http.identity import ANYONE, IDENTITY
from damstream.http.readings import readings_route
from damstream.intake.messages import Decoder
from tests.intake.dam import NOW, dam

async def take(payloads, source, received, together, live_only, origin):
    return Decoder({"dam": dam()}).decode(payloads, NOW, source, received=received, together=together)

@middleware
async def let_in(request, handler):
    request[IDENTITY] = ANYONE
    return await handler(request)

async def main():
    app = Application(middlewares=[let_in], client_max_size=16 << 20)
    app.add_routes([readings_route(take)])
    names = b",".join(b'"%d":1' % number for number in range(20_000))
    scan = b'{"site":"dam","time":1e9,"values":{%s}}' % names
    async with TestClient(TestServer(app)) as client:
        for line in (b"x", b"not json at all!", b"[" + b"{}," * 999 + b"{}]", scan):
            resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 6, resource.RLIM_INFINITY))
            body = (line + b"\\n") * (4_000_000 // (len(line) + 1))
            response = await client.post("/readings", data=body, headers={"Content-Type": "application/x-ndjson"})
            print(response.status, (await response.json()).get("rejected", 0) > 100_000)

resource.setrlimit(resource.RLIMIT_DATA, (300 << 20,) * 2)
asyncio.run(main())
"""


def test_four_megabytes_of_bad_messages_in_a_request_fit_in_300_mb_and_6_cpu_seconds(request):
    run = subprocess.run([sys.executable, "-c", REQUESTS], cwd=request.config.rootpath, capture_output=True, text=True)
    assert run.stdout.split("\n") == ["413 False", "422 True", "422 True", "422 True", ""], run.stderr
