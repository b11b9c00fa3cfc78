"""Makes `summarised-0.1.0.tar.xz`: a site read so often that 0.1.0 kept only daily means of most of its record.

It is run like `make_stored.py`, and its folder holds the same site file, stores and backup, and these:

sent.parquet    every reading that was sent, calibrated, in the order sent
expected.json   the standing alarms, the model's number and every forecast that was issued

The dam is read every three hours for two years. Its first point has been in alarm for longer than its raw window. Also:

Well     is calibrated with a wrong offset, and was dry for two days
Hand     is read once a day; one reading in its raw window was corrected, and one before it
Burst    has had more readings on its last day than its raw window holds
"""

import numpy as np
import polars as pl
from damstream.commands import Acknowledge, EndHistory
from damstream.readings import Readings, Status
from make_stored import BY, commit_to, make, stores_of

from damstream.clock import DAY, HOUR, MINUTE, SECOND
from damstream.engine import Engine
from damstream.refresh import refresh
from damstream.simulate import END, Fault, simulate
from damstream.simulate.files import site_file
from damstream.site.file import load_site

LIVE = END - 60 * DAY
POINTS = """
[[points]]
id = "Well"
quantity = "piezometric_level"
unit = "m"
calibration = { scale = 0.5, offset = 169.0 }

[[points]]
id = "Hand"
quantity = "flow"
limit = { warning_high = 18 }

[[points]]
id = "Burst"
quantity = "flow"
"""


def dam(folder):
    first = simulate(4, 2, 1).site.points[0].id
    simulation = simulate(4, 2, 1, every="3h", gaps=0, faults=[Fault("step", first, LIVE + 10 * DAY)])
    (folder / "site.toml").write_text(site_file(simulation.site) + POINTS)
    site, noise = load_site(folder / "site.toml"), np.random.default_rng(0).normal

    def of(point, times, values):
        status = np.where(np.isnan(values), Status.DRY, Status.MEASURED)
        return Readings.of(np.full(len(times), site.index[point]), times, values, status)

    level = simulation.readings.take(simulation.readings.channel == 0)
    raw = (0.2 * (level.value - level.value.min()) + noise(10, 0.05, level.size)).round(2)
    dry = (level.time >= END - 400 * DAY) & (level.time < END - 398 * DAY)
    days = np.arange(END - 400 * DAY, END, DAY) + 9 * HOUR + 30 * SECOND
    minutes = END - DAY + np.arange(400) * MINUTE
    batches = [
        simulation.readings,
        of("Well", level.time, np.where(dry, np.nan, 169 + 0.5 * raw)),
        of("Hand", days, noise(10, 0.1, len(days)).round(2) + 10 * (days > END - 3 * DAY)),
        of("Burst", minutes, noise(10, 0.1, len(minutes)).round(2)),
    ]
    return site, Readings.join(batches).in_time_order(), of("Hand", days[[20, -20]], np.array([10.25, 9.75]))


def main(folder, scratch):
    site, readings, corrections = dam(folder)
    engine, forecasts = Engine.create(site), []
    with stores_of(site, folder, scratch) as stores:

        def commit(out):
            forecasts.extend(out.forecasts.records())
            commit_to(stores, engine, out)

        commit(engine.step(readings.take(readings.time < LIVE), LIVE, history=True))
        commit(engine.command(EndHistory(site=site.id, id="history"), LIVE))
        commit(engine.take_up(refresh(engine), LIVE))
        for day in range(LIVE, END, DAY):
            commit(engine.step(readings.take(readings.time // DAY == day // DAY), day + DAY))
        commit(engine.step(corrections, END))
        commit(engine.tick(END + HOUR))
        departure = next(alarm for alarm in engine.watch.standing() if alarm.point == site.points[0].id)
        commit(engine.command(Acknowledge(**BY, id="acknowledge", alarm=departure.id), END + HOUR))
    sent = Readings.join([readings, corrections])
    points = pl.Series(list(site.index)).gather(sent.channel)
    pl.DataFrame({"time": sent.time, "point": points, "value": sent.value}).write_parquet(
        folder / "sent.parquet", compression_level=19
    )
    issued = [(each.point, each.time, each.revision, each.expected, each.upper) for each in forecasts]
    return {"now": END + HOUR, "model": engine.version.number, "standing": engine.watch.standing(), "issued": issued}


if __name__ == "__main__":
    make("summarised-0.1.0.tar.xz", main)
