import csv

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from damstream.cli import main
from damstream.clock import DAY, rfc3339
from damstream.engine import rewind_queue
from damstream.engine.forecast_json import NUMBERS
from damstream.replay import Replay, files
from damstream.replay.events import read_events
from damstream.simulate import END, Fault, simulate
from damstream.simulate.files import write_simulation
from damstream.types.records import Forecast, Outlook
from damstream.types.results import RESULTS
from damstream.types.site import ModelSettings
from damstream.writers.csv import write_csv
from tests.engine.held import held_by
from tests.pages import blocks, commands

ONSET = END - 120 * DAY
FILES = ["forecasts", "outlook", "alarms", "regions", "rejected"]


@pytest.fixture(scope="module")
def dam(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dam")
    simulation = simulate(4, 2, 1, every="2d", gaps=0, faults=[Fault("step", onset=ONSET)])
    write_simulation(simulation, folder)
    return folder, simulation


def replay(folder, out, *options, readings="readings.csv"):
    arguments = ["replay", folder / "site.toml", folder / readings, "--out", out, *options]
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_two_replays_write_the_same_files_and_find_the_step(dam, tmp_path):
    folder, simulation = dam
    for run in "ab":
        assert replay(folder, tmp_path / run).exit_code == 0
    for path in (tmp_path / "a").iterdir():
        assert path.read_bytes() == (tmp_path / "b" / path.name).read_bytes(), path.name
    assert len(rows(tmp_path / "a/forecasts.csv")) == (simulation.readings.channel >= len(simulation.site.loads)).sum()
    alarms = [row for row in rows(tmp_path / "a/alarms.csv") if row["point"] == simulation.faults[0].point]
    assert any(row["kind"] == "residual" and row["time"] >= rfc3339(ONSET) for row in alarms)


def test_no_forecast_depends_on_its_own_reading_or_a_later_one(dam):
    site, readings = replace(dam[1].site, model=ModelSettings(regions="one")), dam[1].readings

    def forecasts(readings):
        return [(r.expected, r.predicted) for output in Replay(site, readings) for r in output.forecasts.records()]

    short = readings.take(readings.time <= END - 400 * DAY)
    last = (short.time == short.time[-1]) & (short.channel >= len(site.loads))
    spoiled = forecasts(short._replace(value=short.value + last))
    assert str(spoiled) == str(forecasts(readings)[: len(spoiled)])


def test_a_known_past_event_ends_the_alarm_and_is_audited(dam, tmp_path):
    folder, simulation = dam
    point, day = simulation.faults[0].point, rfc3339(ONSET + 20 * DAY)[:10]
    event = f'[[events]]\ntime = {day}\naction = "accept"\npoint = "{point}"\nwho = "A"\nwhy = "drains cleaned"'
    (tmp_path / "events.toml").write_text(event)
    assert replay(folder, tmp_path, "--events", tmp_path / "events.toml").exit_code == 0
    assert [(row["action"], row["why"]) for row in rows(tmp_path / "audit.csv")] == [("accept", "drains cleaned")]
    last = [row for row in rows(tmp_path / "alarms.csv") if row["point"] == point][-1]
    assert (last["state"], last["time"][:10]) == ("cleared", day)


def test_a_void_is_rewound_however_large_and_the_refits_go_on(dam, tmp_path, monkeypatch):
    monkeypatch.setattr(rewind_queue, "_SMALL", 2)
    site, readings = replace(dam[1].site, model=ModelSettings(regions="one")), dam[1].readings
    read, taken = (rfc3339(readings.time[0] + days * DAY) for days in (20, 100))
    event = f'[[events]]\ntime = {taken}\nreading = {read}\naction = "void"\npoint = "level"\nwho = "A"\nwhy = "B"'
    (tmp_path / "events.toml").write_text(event)
    readings = readings.take(readings.time < readings.time[0] + 150 * DAY)
    replayed = Replay(site, readings, events=read_events(site, tmp_path / "events.toml"))
    list(replayed)
    assert ([entry.action for entry in replayed.audit], replayed.engine.rewinds_pending) == (["void"], 0)
    assert rfc3339(replayed.engine.version.time) > taken
    assert read not in map(rfc3339, held_by(replayed.engine, 0)["time"])


@pytest.mark.parametrize(
    ("event", "complaint"),
    [
        ('action = "accept"', "`time` must be a date"),
        ('time = 2024-01-01\naction = "accept"\npoint = "x"\nwho = "A"', "why"),
        ('time = 2024-01-01\naction = "accept"\npoint = "x"\nwho = "A"\nwhy = "B"', "the site has no 'x'"),
        ('time = 2024-01-01\naction = "void"\npoint = "level"\nwho = "A"\nwhy = "B"', "field `reading`"),
        ("time = ", "not TOML"),
    ],
)
def test_a_wrong_event_is_refused_with_its_cause(dam, tmp_path, event, complaint):
    (tmp_path / "events.toml").write_text(f"[[events]]\n{event}")
    result = replay(dam[0], tmp_path, "--events", tmp_path / "events.toml")
    assert (result.exit_code, complaint in result.output) == (2, True)


def test_every_file_has_its_header_even_with_no_rows(dam, tmp_path):
    (tmp_path / "one.csv").write_text("time,point,value\n2020-01-01,level,1000\n")
    assert replay(dam[0], tmp_path, readings=tmp_path / "one.csv").exit_code == 0
    for name in FILES:
        (header,) = (tmp_path / f"{name}.csv").read_text().splitlines()
        assert header.startswith("site,")


@pytest.mark.whole_record
def test_a_real_dam_replays_as_it_is(shared, tmp_path):
    assert replay(shared / "dams/manual-piezometers", tmp_path).exit_code == 0
    forecasts = rows(tmp_path / "forecasts.csv")
    established = {row["point"] for row in forecasts if row["time"] < "2015"}
    recent = [row for row in forecasts if row["time"] >= "2018" and row["point"] in established]
    assert sum(bool(row["expected"]) for row in recent) > 0.98 * len(recent) > 0


def test_the_examples_in_the_manual_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "events.toml").write_text(blocks("replay.md", "toml")[0])
    simulating, replaying = commands("replay.md")
    for command in (simulating, [*replaying, "--events", "events.toml"]):
        assert CliRunner().invoke(main, command, catch_exceptions=False).exit_code == 0
    assert [row["action"] for row in rows(tmp_path / "results/audit.csv")] == ["replace"]
    exec(blocks("replay.md", "python")[0], {})
    assert "raised" in capsys.readouterr().out


def test_files_written_from_columns_hold_what_the_records_would_give(dam, tmp_path, monkeypatch):
    site, readings = dam[1].site, dam[1].readings.take(dam[1].readings.time < END - 600 * DAY)
    names = ["=1+1", 'a,"b"', "-P3", "P4"]
    site = replace(site, id="@dam", points=tuple(map(lambda point, id: replace(point, id=id), site.points, names)))
    readings = readings._replace(time=readings.time + 1500 * (readings.time > END - 650 * DAY))
    outputs = list(Replay(replace(site, model=ModelSettings(regions="one")), readings))
    monkeypatch.setattr(files, "_ROWS_AT_ONCE", 500)
    files.write_results({name: tmp_path / name for name in RESULTS}, outputs)
    write_csv(tmp_path / "a", Forecast, [record for output in outputs for record in output.forecasts.records()])
    write_csv(tmp_path / "b", Outlook, [record for output in outputs for record in output.outlook])

    def cells(name):  # the two write the same small number as 1e-05 and as 0.00001
        return [{k: float(v) if v and k in NUMBERS else v for k, v in row.items()} for row in rows(tmp_path / name)]

    assert (cells("forecasts"), cells("outlook")) == (cells("a"), cells("b"))
    assert len(cells("b")) > 1000
    assert {row["point"] for row in cells("b")} == {"'=1+1", 'a,"b"', "'-P3", "P4"}
