"""Programs written from the 0.1.0 manual go on working."""

from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest

from damstream.simulate import simulate
from damstream.simulate.files import write_simulation
from tests.pages import blocks

MANUAL = Path(__file__).with_name("manual-0.1.0.md")
FORECASTS, REGIONS, SIMULATOR, REPLAY = blocks(MANUAL, "python")
# The names in its tables and text, under the package that each is in.
NAMES = {
    "dammodels": "hst.design hst.indicators hst.paper_r hst.paper_s rcm.swamy",
    "dammodels.regions": "tsda.train npa.npa isodata.isodata_gmm features.most_similar comparison.compare "
    "measures.agreement",
    "damstream": "site intake engine alarms refresh state store service service.commit worker gateway notify views "
    "simulate demo cli",
}


@pytest.fixture
def dam(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return simulate(3, 1, 2, every="3d", faults=["silent"])


def run(example):
    exec(example, names := {})
    return names


@pytest.mark.parametrize("name", [f"{package}.{name}" for package, names in NAMES.items() for name in names.split()])
def test_the_name_can_be_imported(name):
    assert resolve_name(name).__name__.endswith(name.rpartition(".")[2])


def test_the_forecasts_example(dam):
    write_simulation(dam, ".")
    Path("loads.csv").write_text(*blocks(MANUAL, "csv"))
    names = run(FORECASTS)
    assert (names["planned"].expected.shape, names["answer"].expected.shape) == ((2, 3), (1, 3))
    assert list(names["parts"]) == ["hydrostatic", "thermal", "rain", "irreversible"]
    assert sum(names["parts"].values()).shape == names["history"].daily.moments.time.shape
    assert np.isfinite(
        [*names["answer"].expected, *names["interval"], names["model"].rmse, names["model"].hst_rmse]
    ).all()


def test_the_regions_example():
    names = run(REGIONS)
    assert names["later"].label.tolist() == names["first"].label.tolist()


def test_the_simulator_example():
    assert [fault.kind for fault in run(SIMULATOR)["dam"].faults] == ["drift", "step"]


def test_the_replay_example(dam, capsys):
    write_simulation(dam, "dam")
    run(REPLAY)
    assert "raised" in capsys.readouterr().out
