import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from msgspec.structs import replace

from dammodels.regions.measures import agreement
from damstream.engine.history import history_of
from damstream.intake.files import read_files
from damstream.refresh.regroup import regroup
from damstream.site.file import load_site
from damstream.types.site import ModelSettings
from tests.regions.dams import history, simulated

DAM = simulated(20, 2, 0)


def grouped(**settings):
    return regroup(replace(DAM.site, model=ModelSettings(**settings)), history(DAM), None, full=True)


def test_the_site_file_chooses_the_method():
    assert set(grouped(regions="one").label) == {0}
    assert len(set(grouped(regions="none").label)) == 20
    assert len(set(grouped(region_count=4).label)) == len(set(grouped(region_prior=(1, 1, 1, 1)).label)) == 4
    np.testing.assert_equal(grouped(pipeline="paper"), grouped(regions="isodata-gmm"))
    assert "weights" in grouped().tensors and "weights" not in grouped(pipeline="paper").tensors


def test_stored_regions_carry_on_as_those_in_memory_do():
    first = regroup(DAM.site, history(DAM, days_early=180), None, full=True)
    stored = first._replace(tensors=safetensors.numpy.load(safetensors.numpy.save(first.tensors)))
    np.testing.assert_equal(*(regroup(DAM.site, history(DAM), each, full=True) for each in (first, stored)))


@pytest.mark.parametrize("full", [False, True])
def test_regions_follow_the_points_when_the_site_file_is_reordered(full):
    first = grouped()
    site = replace(DAM.site, points=DAM.site.points[::-1])
    channel = np.array([site.index[channel.id] for channel in DAM.site.channels], np.int32)
    readings = DAM.readings._replace(channel=channel[DAM.readings.channel])
    np.testing.assert_equal(regroup(site, history_of(site, readings), first, full=full).label, first.label[::-1])


NEW_POINT = """
import sys
import numpy as np
from damstream.engine.history import history_of
from damstream.engine.version import Regions
from damstream.refresh.regroup import regroup
from damstream.simulate import simulate

dam = simulate(12, 2, 0)
ids = tuple(point.id for point in dam.site.points)
tensors = {"founding": np.ones(11, bool), "next_id": np.array([3])}
before = Regions(ids[:-1], dam.regions[:-1], np.ones(11), tensors)
after = regroup(dam.site, history_of(dam.site, dam.readings), before, full=False)
print((after.label == dam.regions).all(), "torch" in sys.modules, "sklearn" in sys.modules)
"""


def test_a_new_point_is_placed_without_the_network():
    assert subprocess.check_output([sys.executable, "-c", NEW_POINT], text=True).split() == ["True", "False", "False"]


def test_monthly_readings_show_the_regions():
    dam = simulated(12, 5, 0, every="30d")
    assert agreement(dam.regions, regroup(dam.site, history(dam), None, full=True).label).ari > 0.8


def real(shared, name):
    site = load_site(shared / "dams" / name / "site.toml")
    readings = read_files(site, [shared / "dams" / name / "readings.csv"]).readings
    regions = regroup(site, history_of(site, readings), None, full=True)
    return dict(zip(regions.points, regions.label.tolist(), strict=True))


def test_the_clay_cores_two_cross_sections_mirror_each_other(shared):
    region = real(shared, "clay-core")
    assert len(set(region.values())) >= 3
    assert sum(region[f"P{number:02d}"] == region[f"P{number + 9}"] for number in range(1, 10)) >= 8


def test_the_instruments_that_stepped_together_are_one_region(shared):
    region = real(shared, "manual-piezometers")
    stepped = {"nvl_agua_07", *(f"piez_{number:02d}" for number in (2, 19, 20, 23, 26, 30))}
    assert {point for point in region if region[point] == region["piez_02"]} == stepped
