"""The two changes that are known to have happened in the real records."""

from datetime import UTC, datetime

from msgspec import structs

from damstream.clock import DAY, YEAR, from_datetime, rfc3339
from damstream.intake.files import read_files
from damstream.replay import Replay
from damstream.site.file import load_site
from damstream.types.commands import EndHistory
from damstream.types.site import ModelSettings


def raised_within_three_readings(folder, points, change):
    """The alarms raised on these points, or on a region, from the change to each point's third reading after it."""
    site = structs.replace(load_site(folder / "site.toml"), model=ModelSettings(regions="one", outlook_days=()))
    readings, change = read_files(site, [folder / "readings.csv"]).readings, from_datetime(change)
    after = readings.take(readings.time >= change)
    third = {point: after.time[after.channel == site.index[point]][2] for point in points}
    third[None], live = max(third.values()), change - YEAR
    replay = Replay(
        site, readings.take((readings.time >= live) & (readings.time <= third[None])), accept_after=180 * DAY
    )
    replay.engine.step(readings.take(readings.time < live), live, history=True)
    replay.engine.command(EndHistory(site=site.id, id="history"), live)
    return {
        (alarm.kind, alarm.point)
        for out in replay
        for alarm in out.alarms
        if alarm.state == "raised"
        and alarm.point in third
        and rfc3339(change) <= alarm.time <= rfc3339(third[alarm.point])
    }


def test_seven_piezometers_step_down_together(shared):
    points = ["piez_02", "piez_19", "piez_20", "piez_23", "piez_26", "piez_30", "nvl_agua_07"]
    alarms = raised_within_three_readings(shared / "dams/manual-piezometers", points, datetime(2018, 8, 2, tzinfo=UTC))
    assert len({point for kind, point in alarms if kind in ("residual", "drift")}) >= 5
    assert ("region", None) in alarms


def test_a_piezometer_comes_back_changed_after_a_repair(shared):
    alarms = raised_within_three_readings(shared / "dams/icold-arch", ["PZCB3"], datetime(2008, 9, 1, tzinfo=UTC))
    assert ("residual", "PZCB3") in alarms
