"""The dashboards, and their queries as Grafana sends them."""

import json
import re

from tests.deploy.compose import ROOT

DASHBOARDS = {path.stem: json.loads(path.read_text()) for path in (ROOT / "deploy/grafana/dashboards").glob("*.json")}
UNKNOWN = "UNKNOWN: no healthy worker reports it"


def panel(dashboard, title):
    (found,) = (each for each in DASHBOARDS[dashboard]["panels"] if each["title"] == title)
    return found


def filled(expression, **variables):
    """With the variables in Grafana's `regex` format."""
    for name, value in variables.items():
        expression = expression.replace(f"${{{name}:regex}}", re.sub(r"[\\^$*+?.()|[\]{}/]", r"\\\g<0>", value))
    return expression.replace("$__rate_interval", "5m")
