"""Sites with fitted models, and the live readings that follow their history."""

from functools import cache
from typing import NamedTuple

import msgspec
import numpy as np

from damstream import clock
from damstream.clock import DAY, MINUTE
from damstream.engine import Engine
from damstream.kafka.connection import home
from damstream.refresh import refresh
from damstream.simulate import simulate
from damstream.simulate.files import site_file
from damstream.site.file import parse_site
from damstream.state import State
from damstream.store import catalog
from damstream.store.base import Dump
from damstream.types.readings import Readings

PARTITIONS = 8
_STEPS = 8, 20  # times a point's error: one that takes a while to be believed, and one that is not in doubt
_RAIN = 2  # the simulator's third load


class _Reading(msgspec.Struct, gc=False):
    site: str
    point: str
    time: str
    value: float


class _Scan(msgspec.Struct, gc=False):
    site: str
    time: str
    values: dict[str, float]


class Record(NamedTuple):
    """A simulated dam's daily readings, from which those at any time are made up."""

    start: int
    daily: np.ndarray  # (days, channels)
    noise: np.ndarray  # of each point

    def values(self, times, every, seed):
        """(times, channels): straight lines between the days, and fresh noise."""
        day, elapsed = np.divmod(times - self.start, DAY)
        values = self.daily[day] + (elapsed / DAY)[:, None] * (self.daily[day + 1] - self.daily[day])
        values[:, _RAIN] = self.daily[day, _RAIN] * every / DAY
        points = values[:, -len(self.noise) :]
        points += self.noise / 2 * np.random.default_rng([seed, times[0]]).standard_normal(points.shape, np.float32)
        return values.round(4)


class Dam(NamedTuple):
    """A dam whose history is loaded and fitted. Sites are copies of it, each with noise and steps of its own."""

    engine: Engine
    entries: dict[str, bytes]
    record: Record
    every: int  # between live scans

    def install(self, sites, store, folder, edit=str):
        """Put the sites in the store, as `send --history` would leave them. Returns their site files, as edited."""
        files, text = [], edit(site_file(self.engine.site))
        template = parse_site(text)
        for name in (f"site-{number}" for number in range(sites)):
            site = msgspec.structs.replace(template, id=name)
            files.append(folder / f"{name}.toml")
            files[-1].write_text(text.replace(f'"{template.id}"', f'"{name}"', 1))
            catalog.offer(store, site)
            entries = self.entries | {"doc/site": msgspec.json.encode(site)}
            store.load(name, Dump(store.configs()[name], entries, {}, {}))
        return files

    def save_seed(self, path):
        """The same model and state, for the peers."""
        site, version, state = self.engine.site, self.engine.version, State.restore(self.entries.items())
        tables = {name: state._tables[name].rows[len(site.loads) :] for name in ("filters", "model_rules")}
        np.savez(
            path,
            points=version.points,
            regions=version.regions.label,
            loads=[load.id for load in site.loads],
            filters=tables["filters"]["state"],
            rules=tables["model_rules"],
            **self.engine.history().loads._asdict(),
            **{f"model/{name}": tensor for name, tensor in version.forecaster.tensors().items()},
        )

    def time(self, scan):
        return (self.engine.status.watermark // DAY + 1) * DAY + scan * self.every

    def values(self, number, scans):
        """One point in a hundred steps in the first few scans, and half of those come back after eighty."""
        scans, error = np.array(scans), np.fmax(self.engine.version.forecaster.rmse, self.record.noise)
        values = self.record.values(self.time(scans), self.every, number)
        # Further, and damstream would set the reading aside as wild, which the peers' job leaves out.
        credible = np.ptp(self.record.daily[:, -len(error) :], axis=0) / 2
        stepping = np.random.default_rng(number).choice(len(error), max(len(error) // 100, 2), replace=False)
        for n, point in enumerate(stepping):
            away = (scans >= 2 + n % 3) & ((scans < 80) | (n % 4 > 1))
            values[away, point - len(error)] += min(_STEPS[n % 2] * error[point], credible[point])
        return values.round(4)

    def messages(self, sites, scans, per_message):
        """For each of a range of scans, each site's id, home partition and messages. Loads come first."""
        names, loads, encode = list(self.engine.site.index), len(self.engine.site.loads), msgspec.json.Encoder().encode
        values = [self.values(number, scans) for number in range(sites)]
        cuts = [slice(loads), *(slice(at, at + per_message) for at in range(loads, len(names), per_message))]
        for row, scan in enumerate(scans):
            time = clock.rfc3339(self.time(scan))
            for number in range(sites):
                site, read = f"site-{number}", values[number][row].tolist()
                if per_message == 1:
                    messages = [_Reading(site, name, time, value) for name, value in zip(names, read, strict=True)]
                else:
                    messages = [_Scan(site, time, dict(zip(names[cut], read[cut], strict=True))) for cut in cuts]
                yield site, home(site, PARTITIONS), list(map(encode, messages))


def _as_if_scored(engine, record):
    """History has no forecasts, so its days would pack smaller than those of a dam that was scored all along."""
    daily, rng = engine._windows._daily, np.random.default_rng(0)
    days = daily.take(np.arange(len(engine.site.channels) * daily.width))
    cells = np.flatnonzero(days["seen"])
    for field, numbers in (("residual", rng.normal(size=len(cells))), ("sd", rng.uniform(1, 1.2, len(cells)))):
        days[field][cells] = numbers * np.median(record.noise)
    daily.put(cells, days[cells])


@cache
def fitted_dam(points=500, *, history_days=400, history_every=DAY, live_days=20, every=10 * MINUTE, extend=None):
    """The default history fills each point's window of raw readings, as on a site that has run for a while."""
    simulation = simulate(points, (history_days + live_days + 1) / 365, seed=7, gaps=0)
    readings, site, entries = simulation.readings, simulation.site, {}
    engine = Engine.create(extend(site) if extend else site)
    record = Record(int(readings.time[0]), readings.value.reshape(-1, len(site.channels)), simulation.noise)

    def commit():
        put, delete = engine.changes()
        entries.update(put)
        for key in delete:
            del entries[key]

    times = np.arange(record.start, record.start + history_days * DAY, history_every)
    for part in np.array_split(times, -(-len(times) // 1000)):
        values = record.values(part, history_every, seed=0)
        scan, channel = np.indices(values.shape).reshape(2, -1)
        engine.step(Readings.of(channel, part[scan], values.ravel()), clock.wall(), history=True)
        commit()
    _as_if_scored(engine, record)
    engine.take_up(refresh(engine), clock.wall())
    commit()
    return Dam(engine, entries, record, every)
