"""A site of which 0.1.0 kept mostly daily means migrates whole into the archive. See make_summarised.py."""

from contextlib import asynccontextmanager

import msgspec
import numpy as np
import polars as pl
import pytest

from damstream.archive.frames import pages
from damstream.clock import DAY, FOREVER, HOUR, NEVER, from_rfc3339, rfc3339
from damstream.engine import Engine
from damstream.types.commands import Accept
from damstream.types.flags import DAILY_MEAN
from damstream.types.readings import Status
from damstream.types.revisions import BAND
from tests.engine.held import held_by
from tests.service.in_process import serving, until
from tests.terminal import run
from tests.upgrade.stored import unpack

SITE, RAIN = "simulated", "rain"
IS_MEAN, DAY_OF = pl.col("flags") & DAILY_MEAN != 0, (pl.col("time") // DAY).alias("day")


@pytest.fixture
def stored(tmp_path):
    return unpack("summarised-0.1.0.tar.xz", tmp_path)


@pytest.fixture
def sent(stored):
    """The readings in force, with null for a dry one."""
    return pl.read_parquet(stored / "sent.parquet").unique(["point", "time"], keep="last").fill_nan(None).sort("time")


@pytest.fixture(autouse=True)
def no_refresh(monkeypatch):
    monkeypatch.setattr(Engine, "refresh_due", lambda self: False)


@asynccontextmanager
async def migrated(stored, address=None, prefix="dam"):
    async with serving(address or stored / "data", stored / "site.toml", prefix=prefix) as serve:
        await settled(serve)
        yield serve


async def settled(serve):
    await until(lambda: not (serve.host.lease.engines[SITE].rewinds_pending or serve.host.lease.lock.locked()))
    return serve.host.lease.engines[SITE]


def record(serve, *points, revisions=False):
    return pl.concat(pages(serve.host.archive.site(SITE), points or None, NEVER, FOREVER, revisions=revisions))


def of_the_dam(alarms):
    """Silence is left out, as the fixture's last reading grows older."""
    fields = ("id", "seq", "kind", "point", "level", "since", "acknowledged_by")
    alarms = [alarm if isinstance(alarm, dict) else msgspec.to_builtins(alarm) for alarm in alarms]
    return sorted([alarm[name] for name in fields] for alarm in alarms if alarm["kind"] != "stale")


async def send(serve, rows, **more):
    messages = [{"site": SITE, "point": point, "time": rfc3339(time), "value": value} for time, point, value in rows]
    decoded = await serve.post(*(message | more for message in messages))
    assert not decoded.rejected
    return await settled(serve)


async def test_the_archive_has_every_reading_that_was_held_and_marks_the_means(stored, address, prefix, sent, expected):
    async with migrated(stored, address, prefix) as serve:
        rows, archive = record(serve), serve.host.archive.site(SITE)
        assert of_the_dam(serve.host.lease.engines[SITE].alarms.standing()) == of_the_dam(expected["standing"])
        for log in ("alarms", "audit"):
            assert archive.log(log) == serve.host.store.read_log(SITE, log) != []

    single, means = rows.filter(~IS_MEAN), rows.filter(IS_MEAN)
    matched = single.join(sent, ["point", "time"], suffix="_sent")
    assert len(matched) == len(single) and matched["value"].equals(matched["value_sent"])
    held = dict(single.group_by("point").len().iter_rows())
    assert (held["level"], held["Well"], held["Burst"], held["Hand"]) == (4096, 256, 256, 400)
    assert single.filter(pl.col("revision") > 0).select("point", "value").rows() == [("Hand", 10.25), ("Hand", 9.75)]

    # Each other reading is in just one mean, or in its day's total of rain.
    rest = sent.join(single, ["point", "time"], "anti").group_by("point", DAY_OF)
    truth = rest.agg(pl.when(pl.col("point").first() == RAIN).then(pl.sum("value")).otherwise(pl.mean("value")))
    both = means.with_columns(DAY_OF).join(truth, ["point", "day"], validate="1:1")
    assert len(both) == len(truth) == len(means) > 4000
    np.testing.assert_allclose(both["value"], both["value_right"], 0, 1e-9)
    assert means.filter(pl.col("status") == Status.DRY)["point"].to_list() == ["Well", "Well"]

    issued = pl.DataFrame(expected["issued"], ["point", "time", "revision", "was", "upper"], orient="row").drop_nulls()
    issued = issued.with_columns(pl.col("time").map_elements(from_rfc3339, pl.Int64))
    both = single.join(issued, ["point", "time", "revision"])
    assert len(both) == single["expected"].count() > 1000
    np.testing.assert_allclose(both["expected"], both["was"], 0, 1e-5)  # 0.1.0 kept them in single precision
    np.testing.assert_allclose(both["expected"] + BAND * both["sd"], both["upper"], 0, 1e-4)


async def test_corrections_of_any_age_work_and_leave_other_alarms_standing(stored, sent, expected):
    hand, level = (sent.filter(pl.col("point") == point) for point in ("Hand", "level"))
    departed = sent.filter(pl.col("point") == "JM001")
    async with migrated(stored) as serve:
        told = len(serve.log("alarms", SITE))
        slips = [hand.row(5), level.row(-100), level.row(-4000), departed.row(-3)]
        engine = await send(serve, [(time, point, value + 0.01) for time, point, value in slips])
        assert (
            record(serve, revisions=True).filter(pl.col("source") != "release 0.1.0")["revision"].to_list() == [1] * 4
        )
        assert of_the_dam(engine.alarms.standing()) == of_the_dam(expected["standing"])
        assert not of_the_dam(serve.log("alarms", SITE)[told:])

        engine = await send(serve, [(time, point, value - 10) for time, point, value in hand.tail(3).rows()])
        assert [alarm[3] for alarm in of_the_dam(engine.alarms.standing())] == ["JM001"]


async def test_the_readings_behind_a_mean_take_its_place_and_do_not_double_the_rain(stored, sent):
    rain = sent.filter(pl.col("point") == RAIN)
    async with migrated(stored) as serve:
        engine = await send(serve, rain.rows(), history=True)
        assert held_by(engine, engine.site.index[RAIN])["value"].sum() == pytest.approx(rain["value"].sum())
        assert record(serve, RAIN).select("time", "value").equals(rain.select("time", "value"))


async def test_a_wrong_offset_is_put_right_in_the_readings_and_the_means(stored, expected):
    async with migrated(stored) as serve:
        before = record(serve, "Well")
    site = stored / "site.toml"
    site.write_text(site.read_text().replace("offset = 169.0", "offset = 196.0"))
    async with migrated(stored) as serve:
        after, engine = record(serve, "Well"), await settled(serve)
    np.testing.assert_allclose(after["value"], before["value"] + 27, 0, 1e-9)
    assert after.select(IS_MEAN).equals(before.select(IS_MEAN))
    assert np.nanmin(held_by(engine, engine.site.index["Well"])["value"]) > 196
    assert of_the_dam(engine.alarms.standing()) == of_the_dam(expected["standing"])


async def test_its_backup_put_on_the_later_archive_undoes_an_acceptance_and_keeps_the_readings(stored, sent):
    time, point, value = sent.filter(pl.col("point") == "JM001").row(-1)
    async with migrated(stored) as serve:
        await send(serve, [(time + HOUR, point, value)])
        assert (await serve.ask(Accept(site=SITE, id="slip", who="Ana", why="A slip", point=point))).ok
        assert point not in [alarm.point for alarm in (await settled(serve)).alarms.standing()]
        before = record(serve).select("point", "time", "value")
    run("restore", stored / "site.backup", "--data", stored / "data", "--replace")
    async with migrated(stored) as serve:
        engine = await settled(serve)
        assert record(serve).select("point", "time", "value").equals(before)
        told = [(each["state"], each["level"]) for each in serve.log("alarms", SITE) if each["point"] == point]
    assert engine.latest()["time"][engine.site.index[point]] == time + HOUR
    assert told[-2:] == [("cleared", "critical"), ("raised", "critical")]
