"""`import damstream`, against the commands and the rules for files."""

import subprocess
import sys
from datetime import UTC, date, datetime
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from msgspec.structs import replace
from polars.testing import assert_frame_equal

import damstream
from damstream.library import frames
from damstream.simulate import simulate
from damstream.simulate.files import write_simulation
from damstream.types.results import RESULTS
from tests.pages import blocks, commands
from tests.terminal import run

pytestmark = pytest.mark.filterwarnings("error::damstream.InputWarning")

DAM = simulate(3, 1, 2, every="3d", faults=["step"])
POINT = DAM.site.points[0].id
ZONE = "Europe/Paris"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dam")
    write_simulation(DAM, folder)
    with (folder / "readings.csv").open("a") as file:
        file.write(f"2024-06-01T01:00:00Z,{POINT},oops\n")
    return folder


@pytest.fixture(scope="module")
def data(folder):
    with pytest.warns(damstream.InputWarning, match="1 rejected.*readings.csv.*'oops' is not clearly a number"):
        return damstream.read(damstream.load_site(folder / "site.toml"), folder / "readings.csv")


@pytest.fixture(scope="module")
def model(data):
    return data.fit()


def assert_same_as_file(frame, path):
    written = pl.read_csv(path, schema_overrides=frame.schema)
    assert frame.columns == written.columns
    assert_frame_equal(frame.with_columns(pl.col(pl.String).replace("", None)), written, check_exact=True)


def test_the_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(*commands("python.md")[0])
    exec("".join(blocks("python.md", "python")), names := {})
    assert (len(names["planned"]), len(names["flood"])) == (12, 6)
    assert "raised" in names["results"].alarms["state"]
    assert names["forecasts"]["time"].max() == pd.Timestamp("2024-12-31", tz="UTC")
    assert Path("report.html").stat().st_size > 10_000


def test_importing_loads_nothing_more_and_nothing_needs_pandas(folder):
    program = """if True:
        import sys
        before = set(sys.modules)
        import damstream
        assert set(sys.modules) - before == {"damstream"} and "read" in dir(damstream)
        sys.modules["pandas"] = None
        import polars
        data = damstream.read(damstream.load_site("site.toml"), polars.scan_csv("readings.csv", n_rows=50))
        import damstream.predict, damstream.replay
        print(len(data.readings), damstream.predict.what_if.__name__, damstream.replay.Replay.__name__)
    """
    assert subprocess.check_output([sys.executable, "-c", program], cwd=folder, text=True) == "50 what_if Replay\n"


def wide(long):
    return long.pivot(index="time", columns="point", values="value")


SHAPES = {
    "long": lambda long: long,
    "filtered": lambda long: long.set_axis(long.index * 2 + 5),
    "indexed": lambda long: long.set_index(["point", "time"]),
    "indexed and kept": lambda long: long.set_index("time", drop=False),
    "categories": lambda long: long.astype({"point": "category", "value": "Float64"}),
    "wide": wide,
    "unnamed index": lambda long: wide(long).rename_axis(None),
    "32 bits": lambda long: wide(long).astype("float32"),
    "another zone": lambda long: wide(long).tz_convert("Asia/Tokyo"),
    "no zone": lambda long: wide(long).tz_convert(ZONE).tz_localize(None),
    "seconds": lambda long: long.astype({"time": "datetime64[s, UTC]"}),
    "text": lambda long: long.astype(str),
}
POLARS_SHAPES = {
    "long": lambda long: long,
    "wide": lambda long: long.pivot("point", index="time", values="value"),
    "another zone": lambda long: long.with_columns(pl.col("time").dt.convert_time_zone("Asia/Tokyo")),
    "no zone": lambda long: long.with_columns(pl.col("time").dt.convert_time_zone(ZONE).dt.replace_time_zone(None)),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_pandas_frame_reads_as_the_file_does(data, shape):
    frame = SHAPES[shape](damstream.to_pandas(data.readings.drop("status").filter(pl.col("time").dt.month() < 10)))
    read = damstream.read(replace(data.site, timezone=ZONE), frame).readings
    assert_frame_equal(read, data.readings.filter(pl.col("time").dt.month() < 10), check_exact=True)


@pytest.mark.parametrize("shape", POLARS_SHAPES)
def test_a_polars_frame_reads_as_the_file_does(data, shape):
    long = data.readings.filter(pl.col("time").dt.month() < 10)  # before the hour that comes twice
    read = damstream.read(replace(data.site, timezone=ZONE), POLARS_SHAPES[shape](long)).readings
    assert_frame_equal(read, long, check_exact=True)


def test_what_a_frame_loses_is_warned_of_and_listed():
    days = [date(2024, 1, 1), date(2024, 1, 2), date(2024, 1, 3), None, date(2999, 1, 1), date(2024, 1, 4)]
    frame = pd.DataFrame({"time": days, POINT: [1.5, "dry", "1..2", 2.0, 3.0, None], "operator": "x"})
    failed = pl.DataFrame({"time": [date(2024, 2, 1)], POINT: [float("nan")]})
    with pytest.warns(damstream.InputWarning, match="(?s)feed no point: operator.*4 rejected") as caught:
        data = damstream.read(DAM.site, frame, failed)
    assert caught[0].filename == __file__
    assert data.readings.select("value", "status").rows() == [(1.5, "measured"), (None, "dry")]
    assert dict(data.rejected.select("source", "reason").rows()) == {
        "frame 1:3": "bad_value",
        "frame 1:4": "no_time",
        "frame 1:5": "future",
        "frame 2:1": "not_measured",
    }
    assert "operator" in data.notes[0]


@pytest.mark.parametrize(
    ("sources", "cause"),
    [
        ([], "nothing to read"),
        ([["readings.csv"]], "cannot read a list"),
        (["missing.csv"], "missing.csv"),
        ([pd.DataFrame({POINT: [1.0]})], "no column of times"),
        ([pd.DataFrame([["2024-01-01", 1, 2]], columns=["time", POINT, POINT])], "more than one column named"),
        ([pl.DataFrame({"time": ["2024-01-01"], "other": [1.0]})], "found no readings"),
        ([pd.DataFrame({"time": ["2024-01-01"], POINT: ["\ud800"]}, dtype=object)], "cannot be read"),
        ([pl.DataFrame({"time": ["2024-01-01"], POINT: pl.Series([object()], dtype=pl.Object)})], "cannot be read"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(sources, cause):
    with pytest.raises(damstream.InputError, match=cause):
        damstream.read(DAM.site, *sources)


def test_predictions_are_the_commands(model, folder, tmp_path):
    loads, out = tmp_path / "loads.csv", tmp_path / "out.csv"
    loads.write_text("time,level\n2025-01-05,1090\n2060-02-01T06:00:00.5Z,1200\n")
    command = "predict", folder / "site.toml", folder / "readings.csv", "--out", out
    run(*command, "--loads", loads)
    assert_same_as_file(model.predict(loads), out)
    assert_same_as_file(model.predict(pd.read_csv(loads)), out)
    run(*command, "--level", 1100, "--at", "2025-02-01")
    for at in ("2025-02-01", date(2025, 2, 1), datetime(2025, 2, 1, tzinfo=UTC), pd.Timestamp("2025-02-01T09:00+09")):
        assert_same_as_file(model.what_if(1100, at=at), out)
    assert_same_as_file(model.what_if(1100, after="32d"), out)


def test_a_rejected_planned_load_is_warned_of(model):
    with pytest.warns(damstream.InputWarning, match="frame:2: level"):
        assert len(model.predict(pl.DataFrame({"time": ["2025-01-05", "soon"], "level": [1090, 1091]}))) == 3


def test_the_parts_sum_to_the_prediction_and_follow_the_readings(data, model):
    plan = pl.DataFrame({"time": ["2025-01-05", "2025-01-20"], "level": [1090, 1100]})
    parts, predicted = model.parts(POINT, plan), model.predict(plan).filter(point=POINT)
    total = parts.select("hydrostatic", "thermal", "rain", "irreversible").sum_horizontal()
    assert total.to_list() == pytest.approx(predicted["expected"].to_list())
    past = model.parts(POINT)
    assert_frame_equal(past.select("time", "value"), data.readings.filter(point=POINT).select("time", "value"))
    assert (past["value"] - past["expected"]).std() < past["value"].std() / 2


def test_a_point_without_a_model_has_nulls(data):
    model = damstream.read(data.site, data.readings.filter(pl.col("point") != POINT)).fit()
    assert model.points["trend"].is_null().to_list() == [True, False, False]
    assert (
        model.points.select((pl.col("trend_lower") < pl.col("trend")) & (pl.col("trend") < pl.col("trend_upper")))
        .sum()
        .item()
        == 2
    )
    assert model.what_if(1100, after="1d").select("expected", "flags").row(0) == (None, "unfitted")
    with pytest.raises(damstream.InputError, match="has no readings"):
        model.parts(POINT)


@pytest.mark.parametrize(
    ("ask", "cause"),
    [
        (lambda model: model.what_if(1100), "one of `after` and `at`"),
        (lambda model: model.what_if(1100, at="Tuesday"), "is not a time"),
        (lambda model: model.what_if(1100, after=7), "not a duration"),
        (lambda model: damstream.read("site.toml", "readings.csv"), "get it from load_site"),
        (lambda model: model.parts("level"), "has no point 'level'"),
    ],
)
def test_a_wrong_question_is_refused_with_its_cause(model, ask, cause):
    with pytest.raises(damstream.InputError, match=cause):
        ask(model)


def test_a_replay_gives_the_commands_files(data, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "_MOST_BUFFERED", 10_000)
    event = '[[events]]\ntime = 2024-09-01\naction = "{}"\n{} = "{}"\nwho = "A"\nwhy = "B"\n'
    events = tmp_path / "events.toml"
    events.write_text(event.format("replace", "point", POINT) + event.format("acknowledge", "alarm", "none"))
    options = "--accept-after", "10d", "--events", events, "--out", tmp_path
    run("replay", folder / "site.toml", folder / "readings.csv", *options)
    with pytest.warns(damstream.InputWarning, match="event 2 was refused"):
        results = data.replay(accept_after="10d", events=events)
    for name in RESULTS:
        assert len(getattr(results, name)), name
        assert_same_as_file(getattr(results, name), tmp_path / f"{name}.csv")
    results.write_report(tmp_path / "ours.html")
    assert (tmp_path / "ours.html").read_bytes() == (tmp_path / "report.html").read_bytes()


def test_a_fit_without_one_of_the_loads_warns_and_a_level_must_be_a_number(data):
    level = DAM.site.loads[0].id
    with pytest.warns(damstream.InputWarning, match=f"no reading of {level}"):
        model = damstream.read(data.site, data.readings.filter(pl.col("point") != level)).fit()
    with pytest.raises(damstream.InputError, match="must be a number, not a str"):
        model.what_if("1112", after="7d")
