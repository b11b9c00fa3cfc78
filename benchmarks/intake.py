"""CPU time of reading messages and files, beside the bare parser that each rests on."""

import json
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from damstream import clock
from damstream.intake.files import read_files
from damstream.intake.messages import Decoder
from damstream.types.site import Point, Site

POINTS = tuple(Point(id=f"P{number:03}", quantity="displacement") for number in range(500))
SITES = {f"site-{number}": Site(id=f"site-{number}", structure="arch", points=POINTS) for number in range(20)}
START = 1_700_000_000 * clock.SECOND
RANDOM = np.random.default_rng(0)


def cpu(job: Callable[[], object], repeats: int) -> float:
    spans = []
    for _ in range(repeats):
        start = time.process_time()
        job()
        spans.append(time.process_time() - start)
    return min(spans)


def report(name: str, readings: int, ours: Callable[[], object], bare: Callable[[], object], repeats: int) -> None:
    spent = cpu(ours, repeats)
    print(f"{name:42}{spent / readings * 1e6:6.2f} µs a reading {spent / cpu(bare, repeats):5.1f} × the bare parser")


def message(number: int, size: int, per_time: int) -> bytes:
    first = number // len(SITES) * size % len(POINTS)
    values = {point.id: round(RANDOM.normal(200, 5), 3) for point in POINTS[first : first + size]}
    body = {"values": values} if size > 1 else {"point": POINTS[first].id, "value": values[POINTS[first].id]}
    head = {"site": f"site-{number % len(SITES)}", "time": clock.rfc3339(START + number // per_time * clock.SECOND)}
    return json.dumps(head | body).encode()


def messages() -> None:
    decoder = Decoder(SITES)
    for name, count, size, per_time in (
        ("One reading a message", 5000, 1, 500),
        ("The same, each with a time of its own", 5000, 1, 1),
        ("Fifty readings a message", 400, 50, 200),
    ):
        payloads = [message(number, size, per_time) for number in range(count)]
        ours = partial(decoder.decode, payloads, clock.wall(), str)
        report(name, count * size, ours, partial(lambda each: list(map(msgspec.json.decode, each)), payloads), 20)


def files(folder: Path) -> None:
    times = [clock.rfc3339(START + row * clock.HOUR) for row in range(4000)]
    wide = pl.DataFrame({"time": times} | {point.id: RANDOM.normal(200, 5, len(times)).round(3) for point in POINTS})
    long = wide.unpivot(index="time", variable_name="point").sort("time", maintain_order=True)
    for name, frame in (("Long", long), ("Wide", wide)):
        path = folder / f"{name}.csv"
        frame.write_csv(path)
        ours, bare = partial(read_files, SITES["site-0"], [path]), partial(pl.read_csv, path, try_parse_dates=True)
        report(f"{name} CSV of two million readings", len(long), ours, bare, 2)


if __name__ == "__main__":
    messages()
    with tempfile.TemporaryDirectory() as scratch:
        files(Path(scratch))
