"""No panel may look quiet when nothing is known. test_stack.py runs the queries on a live Prometheus too."""

import json
import re
import subprocess

import pytest

from tests.deploy.dashboards import DASHBOARDS, UNKNOWN, filled, panel, queries
from tests.servers.process import program


def test_a_panel_with_no_data_is_not_green_and_does_not_say_none():
    for each in (each for dashboard in DASHBOARDS.values() for each in dashboard["panels"]):
        defaults = each.get("fieldConfig", {}).get("defaults", {})
        assert defaults.get("noValue") == ("Unknown" if each["type"] == "stat" else None), each["title"]
        if each["type"] == "stat":
            # Grafana gives no data the first threshold's colour, and a range query would show the last known value.
            assert defaults["thresholds"]["steps"][0]["color"] != "green", each["title"]
            assert all(target["instant"] for target in each["targets"]), each["title"]


@pytest.mark.parametrize(
    ("healthy", "alarms", "count", "kinds"),
    [
        ("1", 0, 0, ["None"]),
        ("1", 1, 1, ["limit"]),
        ("0", 0, None, [UNKNOWN]),
        ("0", 1, 1, ["limit", UNKNOWN]),
        (None, 0, None, [UNKNOWN]),
    ],
    ids=["quiet", "alarmed", "stalled", "stalled and alarmed", "dead"],
)
def test_no_alarm_is_said_only_of_a_site_that_a_healthy_worker_reports(tmp_path, healthy, alarms, count, kinds):
    series = {'damstream_healthy{instance="b"}': 1, 'damstream_points{instance="b", site="other"}': 5}
    if healthy:
        ours = 'instance="a", site="dam"'
        series['damstream_healthy{instance="a"}'] = healthy
        series |= {f"damstream_points{{{ours}}}": 5, f'damstream_point_info{{{ours}, point="P"}}': 1}
        for level in ("critical", "warning"):
            series[f'damstream_alarms{{{ours}, kind="limit", level="{level}"}}'] = alarms
        if alarms:
            series[f'damstream_alarm_start_timestamp_seconds{{{ours}, point="P", kind="limit"}}'] = 1

    def case(dashboard, title, samples, wrapper="{}"):
        expression = filled(panel(dashboard, title)["targets"][0]["expr"], site="dam", point="P")
        return {"expr": wrapper.format(expression), "eval_time": "0m", "exp_samples": samples}

    number = [] if count is None else [{"labels": "{}", "value": count}]
    rows = [{"labels": f'{{kind="{kind}"}}', "value": 1} for kind in kinds]
    cases = [case("dam", title, number) for title in ("Critical alarms", "Warnings")]
    cases += [case(dashboard, "Standing alarms", rows, "count by (kind) ({})") for dashboard in ("dam", "point")]
    cases += [case("service", "Sites being scored", [{"labels": "{}", "value": 1 + (healthy == "1")}])]
    inputs = [{"series": name, "values": str(value)} for name, value in series.items()]
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": cases}
    (tmp_path / "test.yml").write_text(json.dumps({"tests": [test]}))
    promtool = program("promtool", "Prometheus (apt install prometheus)")
    done = subprocess.run([promtool, "test", "rules", tmp_path / "test.yml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_variables_go_only_where_they_stay_text():
    """Grafana shows a title as text."""
    safe = r"""=~`\$\{\w+:regex}`|\$\{[\w.]+:percentencode}|"title": "[^"]*"|\$\{__(from|to)}"""
    for name, dashboard in DASHBOARDS.items():
        assert "$" not in re.sub(rf"{safe}|\$__(rate_interval|interval_ms|all)", "", json.dumps(dashboard))
        for variable in set(re.findall(r"\$\{(\w+):regex}", json.dumps(dashboard))):
            assert any(f'{variable}!~".*`.*"' in query for query in queries(name, "prometheus"))
