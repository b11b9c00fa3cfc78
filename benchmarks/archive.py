"""What the archive costs with 10 and with 100 million readings stored. Run it with `make bench-archive`.

The site has 1,000 points that are read hourly. As many as the size allows have 100,000 readings, which is 11 years;
the others have their last 256. PostgreSQL runs on loopback with its default settings.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
import psutil
import psycopg
from msgspec.structs import replace
from rich.console import Console
from rich.table import Table

from damstream import clock
from damstream.archive import Batch, open_archive
from damstream.archive.frames import page
from damstream.archive.schema import GROUP
from damstream.clock import DAY, HOUR, SECOND, YEAR
from damstream.refresh import refresh
from damstream.service.warm_up import warm_up
from damstream.simulate import END, simulate
from damstream.types.commands import EndHistory
from damstream.types.readings import Readings
from damstream.types.revisions import REVISION, Revisions
from damstream.types.site import Calibration, Feed, Point, Site
from tests.engine.host import Host, InDatabase
from tests.servers import PostgresServer

SITE, POINTS = "large", [f"P{number:03}" for number in range(1000)]
LONG, SHORT, TEN_YEARS = 100_000, 256, 87_660  # hours
START = clock.from_rfc3339("2010-01-01T00:00:00Z")
RANDOM = np.random.default_rng(0)


class Bench:
    """One database of one size."""

    def __init__(self, folder, server=None):
        self.folder, self.server = folder, server
        self.address = server.url if server else folder / "archive.sqlite"
        self.archive = open_archive(self.address)
        self.site = self.archive.site(SITE)

    def claim(self):
        return self.archive.claim(SITE, self.site.last_batch)

    def transaction(self):
        return self.archive._database.transaction(write=True)

    def cpu(self):
        """Seconds used by this process, and by all of the server's, past and present."""
        while True:
            with suppress(psutil.NoSuchProcess):  # one that has just ended is now counted in its parent's time
                processes = self.server.processes() if self.server else []
                return time.process_time() + sum(sum(each.cpu_times()[:4]) for each in processes)

    def tidy(self, statement="VACUUM"):
        """Do now what the server would do later, so that its cost falls in the measurement."""
        if self.server:
            with psycopg.connect(self.address, autocommit=True) as db:
                db.execute(statement)
                db.execute("CHECKPOINT")

    def drop_cache(self):
        """Have Linux forget its copies of this database's files."""
        for path in filter(Path.is_file, (self.server.data.resolve() if self.server else self.folder).rglob("*")):
            with suppress(FileNotFoundError), path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def bytes(self):
        if not self.server:
            return self.address.stat().st_size
        with psycopg.connect(self.address) as db:
            return db.execute("SELECT pg_database_size(current_database())").fetchone()[0]


def scan(points, hour):
    """Scored readings, with all the digits that real ones have."""
    rows = np.zeros(len(points), REVISION)
    rows["channel"], rows["time"], rows["temperature"], rows["model"] = points, START + hour * HOUR, np.nan, 7
    for name in ("raw", "value", "expected", "sd", "predicted"):
        rows[name] = RANDOM.random(len(points))
    return Revisions(POINTS, rows, clock.wall(), "kafka")


def fill(bench, size):
    """Lay the rows down by SQL, a scan after a scan as they would have come. Returns their number."""
    long_points = size // LONG
    bench.archive.forget(SITE)
    bench.archive.write({bench.claim(): Batch([scan(range(len(POINTS)), LONG)])})
    with bench.site.queries() as queries:
        site = queries.site
    unknown = "CAST('NaN' AS FLOAT8)" if bench.server else "NULL"
    for first, end, points in (0, LONG - SHORT, long_points), (LONG - SHORT, LONG, len(POINTS)):
        block = np.zeros(1000 * points, [("hour", "i8"), ("channel", "i4"), ("x", "f8")])
        block["hour"], block["channel"] = np.divmod(np.arange(len(block)), points)
        block["x"] = RANDOM.random(len(block))
        with bench.transaction() as db:
            db.execute("DROP TABLE IF EXISTS block")
            db.execute("CREATE TABLE block (hour BIGINT, channel INTEGER, x FLOAT8)")
            db.insert("block", block)
            since = START + first * HOUR
            db.execute("UPDATE archive_channels SET since = ? WHERE channel < ? AND since > ?", since, points, since)
        for hour in range(first, end, 1000):
            at = f"{START + hour * HOUR} + hour * {HOUR}"
            with bench.transaction() as db:
                db.execute(
                    f"""INSERT INTO archive_revisions SELECT {at}, {at} + 12345, x, {unknown}, x, x, x, x,
                    {site}, channel / {GROUP}, channel, 0, 7, 0, {hour} + hour, 0, 0
                    FROM block WHERE hour < {end - hour}"""
                )
    with bench.transaction() as db:
        db.execute("DROP TABLE block")
    bench.tidy("VACUUM ANALYZE")
    return long_points * LONG + (len(POINTS) - long_points) * SHORT


def commits(bench, writer, batches):
    """Microseconds of CPU a batch, and the milliseconds that each took."""
    waits, before = [], bench.cpu()
    for revisions in batches:
        started = time.perf_counter()
        bench.archive.write({writer: Batch(revisions)})
        waits.append(1e3 * (time.perf_counter() - started))
    bench.tidy()
    return 1e6 * (bench.cpu() - before) / len(waits), waits


def writing(bench):
    writer, everyone = bench.claim(), range(len(POINTS))
    hours = iter(range((bench.site.channels()[0].last - START) // HOUR + 1, 10**6))

    def scans(count):
        return [[scan(everyone, next(hours))] for _ in range(count)]

    commits(bench, writer, scans(20))
    cpu, waits = commits(bench, writer, scans(800))
    yield "Scans of 1,000: CPU a reading, µs", cpu / len(POINTS)
    yield "  median time to commit one, ms", statistics.median(waits)
    yield "  99th percentile, ms", np.percentile(waits, 99)

    twice = []
    for [scored] in scans(100):
        waiting = scored.rows.copy()
        waiting[["expected", "sd", "predicted", "model"]] = np.nan, np.nan, np.nan, 0
        twice += [scored._replace(rows=waiting)], [scored]
    yield "The same, forecasts a commit later: CPU a reading, µs", 2 * commits(bench, writer, twice)[0] / len(POINTS)

    cpu, waits = commits(bench, writer, [[scan([each], hour)] for hour in [next(hours)] for each in everyone])
    yield "One reading: CPU a commit, µs", cpu
    yield "  median time to commit it, ms", statistics.median(waits)


def milliseconds(call, *arguments):
    started = time.perf_counter()
    call(*arguments)
    return 1e3 * (time.perf_counter() - started)


def cached(call, rows):
    """The median milliseconds of a call that gives that many rows, once its pages are in memory."""
    assert len(call()) == rows
    return statistics.median(milliseconds(call) for _ in range(3))


def reading(bench):
    site, everyone, one = bench.site, np.arange(len(POINTS), dtype=np.int32), np.array([40], np.int32)
    yesterday = np.full(len(POINTS), site.channels()[0].last - 24 * HOUR)

    def find(hours):
        return lambda: site.find(POINTS, one.repeat(len(hours)), START + hours * HOUR)

    def ten_years():
        return page(site, [POINTS[one[0]]], START, START + TEN_YEARS * HOUR, limit=TEN_YEARS).frame

    def site_page():
        return page(site, None, START + (LONG - SHORT) * HOUR, limit=100_000).frame

    def export():
        command = [sys.executable, "-m", "damstream", "export", SITE, "--archive", bench.address, "--out", out]
        subprocess.run(
            [*command, "--point", POINTS[one[0]], "--to", "2020-01-01T11:00Z"], check=True, stdout=subprocess.DEVNULL
        )
        return out.read_bytes().splitlines()[1:]

    config = Site(id=SITE, structure="arch", points=tuple(Point(id=each, quantity="flow") for each in POINTS))
    bench.archive.write({bench.claim(): Batch(put={"doc/site": msgspec.json.encode(config)})})
    out = bench.folder / "export.csv"
    yield "Claim the site, ms", cached(lambda: [bench.claim()], 1)
    yield "Find one old reading, ms", cached(find(np.array([1234])), 1)
    yield "Find 100,000 readings, ms", cached(find(np.arange(100_000)), 100_000)
    yield "1,000 points' last day, ms", cached(lambda: site.after(POINTS, everyone, yesterday, 99), 24_000)
    yield "A page of 100,000 from 1,000 points, ms", cached(site_page, 100_000)
    yield "One point's ten years as a frame, ms", cached(ten_years, TEN_YEARS)
    yield "  by `damstream export` to CSV, start-up included, ms", cached(export, TEN_YEARS)
    if hasattr(os, "posix_fadvise"):
        bench.drop_cache()
        yield "  as a frame, from the disk, ms", milliseconds(ten_years)


def rewinding(bench):
    """A real engine with a model, on a site of its own in the same tables: one full group of hourly channels."""
    dam = simulate(GROUP - 3, 10, 1, every="1h", gaps=0)
    point, readings = len(dam.site.loads), dam.readings.in_time_order()
    host = Host(dam.site, InDatabase(bench.archive, f"dam {clock.wall()}"))
    past = readings.take(readings.time < END - 10 * DAY)
    for start in range(0, past.size, 5000):
        host.send(past.take(slice(start, start + 5000)), history=True)
        host.commit()
    host.command(EndHistory)
    host.settle_and_refit()
    host.commit()
    live = readings.take(slice(past.size, None))
    scans = (live.take(live.time == moment) for moment in np.unique(live.time))

    def correct(years):
        row = np.flatnonzero((past.channel == point) & (past.time > END - years * YEAR))[0]
        out = host.send(Readings.of([point], [past.time[row]], [past.value[row] + 0.01]))
        assert out.counts["corrected"] == 1
        host.settle()
        host.commit()

    yield (
        "Correct a reading 5 to 9 years old, rewind included, ms",
        statistics.median(milliseconds(correct, years) for years in range(5, 10)),
    )

    def committed(call, *arguments):
        """What the engine's thread spends on a call and its commit."""
        return milliseconds(lambda: (call(*arguments), host.commit()))

    changed = replace(host.site.points[0], feeds=(Feed(calibration=Calibration(offset=27)),))
    waits = [committed(host.configure, replace(host.site, points=(changed, *host.site.points[1:])))]
    while host.engine.rewinds_pending or host.engine.refresh_due():
        host.now += SECOND
        if host.engine.refresh_due():  # a host fits in another process
            waits.append(committed(host.engine.take_up, refresh(host.engine), host.now))
        elif host.engine.rewind_due(host.now):
            job = host.engine.plan_rewind(host.now)
            job.run()  # and runs this in another thread
            waits.append(committed(host.engine.finish_rewind, job, host.now))
            waits.append(committed(host.send, next(scans)))
    assert host.engine.archived([changed.id])["revision"][: TEN_YEARS - 500].min() >= 1
    yield "Recalibrate ten years: longest hold-up of scoring, ms", max(waits)
    yield "  all hold-ups together, ms", sum(waits)


@contextmanager
def opened(kind, folder):
    with ExitStack() as stack:
        server = stack.enter_context(PostgresServer(folder)) if kind == "PostgreSQL" else None
        bench = Bench(folder, server)
        with bench.archive:
            yield bench
        if server:
            server.stop()


def measure(kind, size, folder):
    filled = folder / "filled.json"
    with opened(kind, folder) as bench:
        if not filled.exists():
            started, count = time.monotonic(), fill(bench, size)
            filled.write_text(json.dumps(bench.bytes() / count))
            print(f"{kind}: stored {count:,} readings in {time.monotonic() - started:.0f} s", flush=True)
        return dict(
            [("Bytes a reading", json.loads(filled.read_text())), *writing(bench), *reading(bench), *rewinding(bench)]
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--keep", type=Path, help="keep the filled databases in this folder, or use those that are there"
    )
    parser.add_argument("--millions", type=int, nargs=2, default=[10, 100], metavar=("SMALL", "LARGE"))
    parser.add_argument("--only", choices=["SQLite", "PostgreSQL"])
    options = parser.parse_args()
    warm_up()
    for kind in [options.only] if options.only else ["SQLite", "PostgreSQL"]:
        with TemporaryDirectory(prefix="damstream-archive-") as scratch:
            folder = options.keep or Path(scratch)
            small, large = (measure(kind, each * 10**6, folder / f"{kind}-{each}") for each in options.millions)
        table = Table(kind, *(f"{each} million" for each in options.millions), "Ratio")
        for name in small:
            table.add_row(name, f"{small[name]:,.2f}", f"{large[name]:,.2f}", f"{large[name] / small[name]:.2f}")
        Console(width=120).print(table)


if __name__ == "__main__":
    main()
