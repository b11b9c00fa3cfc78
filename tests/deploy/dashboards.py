"""The dashboards, and their queries as Grafana sends them."""

import json
import re
from urllib.parse import quote

from tests.deploy.compose import ROOT

DASHBOARDS = {path.stem: json.loads(path.read_text()) for path in (ROOT / "deploy/grafana/dashboards").glob("*.json")}
UNKNOWN = "UNKNOWN: no healthy worker reports it"


def panel(dashboard, title):
    (found,) = (each for each in DASHBOARDS[dashboard]["panels"] if each["title"] == title)
    return found


def queries(dashboard, source):
    """Those of its variables and panels that go to the data source of that uid."""
    variables, panels = DASHBOARDS[dashboard]["templating"]["list"], DASHBOARDS[dashboard]["panels"]
    found = [each["query"] for each in variables if each["datasource"]["uid"] == source]
    targets = [target for each in panels if each["datasource"]["uid"] == source for target in each["targets"]]
    return found + [target.get("expr") or target["rawSql"] for target in targets]


def filled(expression, **variables):
    """With the variables in Grafana's formats `regex` and `percentencode`, or else as they are."""
    for name, value in variables.items():
        expression = expression.replace(f"${{{name}:regex}}", re.sub(r"[\\^$*+?.()|[\]{}/]", r"\\\g<0>", str(value)))
        expression = expression.replace(f"${{{name}:percentencode}}", quote(str(value), safe=""))
        expression = expression.replace(f"${{{name}}}", str(value))
    return expression.replace("$__rate_interval", "5m")


def from_archive(connection, sql, first, last, pixels=1000, **variables):
    """The rows of a query over a period, which is given in microseconds."""
    period = {"__from": first // 1000, "__to": last // 1000}
    sql = filled(sql, **period, **variables).replace("$__interval_ms", str((last - first) // 1000 // pixels))
    return connection.execute(sql).fetchall()
