import subprocess

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from damstream.service.metrics import Metrics
from damstream.types.records import Rejection
from tests.servers.process import program
from tests.views.dams import FORMULA, NAMES, SITE, SITE_PATH


def samples(text, name):
    found = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return [sample for sample in found if sample.name == f"damstream_{name}"]


def test_promtool_finds_the_conventions_kept(service):
    promtool = program("promtool", "Prometheus (apt install prometheus)")
    text = service.request("/metrics")[1]
    done = subprocess.run([promtool, "check", "metrics"], input=text.encode(), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def test_names_stay_text_and_values_are_those_of_the_latest_forecast(service):
    text = service.request("/metrics")[1]
    assert [sample.labels for sample in samples(text, "point_value")] == [{"site": SITE, "point": n} for n in NAMES]
    records = service.records(f"{SITE_PATH}/forecasts")
    latest = {record["point"]: record for record in sorted(records, key=lambda record: record["time"])}
    for field in ("value", "expected", "lower", "upper", "score"):
        found = {sample.labels["point"]: sample.value for sample in samples(text, f"point_{field}")}
        assert found == pytest.approx({name: record[field] for name, record in latest.items()}, rel=1e-5), field
    assert FORMULA in {sample.labels.get("point") for sample in samples(text, "alarm_start_timestamp_seconds")}
    standing = service.records(f"{SITE_PATH}/alarms")
    assert sum(sample.value for sample in samples(text, "alarms")) == len(standing)


def test_a_sites_series_are_bounded_and_leave_with_it(large):
    owned = [large[0]]
    metrics = Metrics(lambda: owned)
    metrics.count(owned[0].site.id, {"accepted": np.int64(5)})
    series = [line.rpartition(" ")[0] for line in metrics.render_sites().decode().splitlines() if 'site="' in line]
    assert 7 * 964 <= len(series) == len(set(series)) <= 7 * 964 + 42 + len(owned[0].alarms.standing())
    owned.clear()
    assert 'site="' not in metrics.render_sites().decode()


def test_a_sender_cannot_add_series():
    metrics = Metrics(list)
    before = len(metrics.render_service().splitlines())
    metrics.reject(Rejection(f"site {n}", "unknown_site", "here", "{}", "no such site") for n in range(100))
    text = metrics.render_service().decode()
    assert len(text.splitlines()) == before
    assert [(s.labels, s.value) for s in samples(text, "rejections_total") if s.value] == [
        ({"reason": "unknown_site"}, 100)
    ]
