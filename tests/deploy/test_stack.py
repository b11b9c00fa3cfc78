"""The compose file's own commands and configuration files, on the real programs, fed by its demo profile."""

import asyncio
import json
import re
from contextlib import ExitStack
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

import pytest
import redis
from aiokafka import AIOKafkaProducer

from damstream.http.credentials import Credential, digest, new_token, write_credentials
from tests.deploy.compose import ROOT, SECRETS, Stack
from tests.deploy.dashboards import DASHBOARDS, UNKNOWN, filled, panel, queries
from tests.servers.damstream import eventually
from tests.service.dams import action
from tests.service.topics import Topics

SITE = "simulated"
POINT = '<script>"=1+1\\ (a|b)'


def fetch(url, body=None, **headers):
    request = Request(url, body and json.dumps(body).encode(), {"Content-Type": "application/json", **headers})
    with build_opener(ProxyHandler({})).open(request, timeout=60) as response:
        text = response.read().decode()
        return json.loads(text) if "json" in response.headers["Content-Type"] else text


def read(url):
    return fetch(url, Authorization=f"Bearer {SECRETS['DAMSTREAM_TOKEN']}")


def status(url, body=None, **headers):
    try:
        fetch(url, body, **headers)
    except HTTPError as error:
        return error.code
    return 200


def query(stack, expression):
    """The series that have a number."""
    expression = filled(expression, site=SITE, point=POINT)
    found = fetch(f"{stack.url('prometheus')}/api/v1/query?{urlencode({'query': expression})}")["data"]["result"]
    return [series for series in found if series["value"][1] != "NaN"]


def give_a_point_an_awkward_name_and_a_limit(folder):
    site, readings = folder / "site.toml", folder / "readings.csv"
    old = re.search(r'\[\[points]]\nid = "(\w+)"', site.read_text())[1]
    site.write_text(site.read_text().replace(f'id = "{old}"', f"id = '{POINT}'\nlimit.critical_high = 1e5"))
    quoted = POINT.replace('"', '""')
    readings.write_text(readings.read_text().replace(f",{old},", f',"{quoted}",'))


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    (folder / "deploy/access").mkdir(parents=True)
    tokens = {role: new_token() for role in ("read", "send", "operate")}
    named = {role: Credential([role], digest(token)) for role, token in tokens.items()}
    write_credentials(folder / "deploy/access/credentials.json", named)
    stack = Stack(folder, SECRETS | {"PROMETHEUS_TOKEN": tokens["read"]})
    stack.tokens, stack.running = tokens, {}
    stack.run("simulate")
    give_a_point_an_awkward_name_and_a_limit(stack.volume("demo"))
    with ExitStack() as running:
        for name in ("redis", "postgres", "alertmanager", "prometheus", "kafka", "worker-1", "worker-2", "gateway"):
            stack.running[name] = running.enter_context(stack.server(name))
        stack.run("feed", LIVE_DAYS="2", PAUSE="0")
        Topics(stack.address("kafka", 9092), "dam").send([b"not JSON"])
        reading = {"site": SITE, "point": POINT, "time": "2024-12-31T06:00:00Z", "value": 2e5}
        fetch(f"{stack.url('gateway')}/readings", reading, Authorization=f"Bearer {tokens['send']}")
        eventually(lambda: query(stack, 'damstream_alarms{kind="limit"} > 0'))
        eventually(lambda: query(stack, "damstream_point_value{point=~`${point:regex}`} == 2e5"))
        eventually(lambda: query(stack, "damstream_rejections_total > 0"))
        yield stack


@pytest.mark.parametrize("dashboard", ["dam", "point", "service"])
def test_every_query_of_prometheus_returns_data(stack, dashboard):
    expressions = [re.sub(r"label_values\((.+), \w+\)", r"\1", each) for each in queries(dashboard, "prometheus")]
    assert [expression for expression in expressions if not query(stack, expression)] == []


def test_an_awkward_name_selects_its_own_point_and_no_other(stack):
    (series,) = query(stack, "damstream_point_value{point=~`${point:regex}`}")
    assert series["metric"]["point"] == POINT


def test_prometheus_scrapes_everything_and_has_nothing_to_report(stack):
    eventually(lambda: len(query(stack, "up == 1")) == 3)
    prometheus = f"{stack.url('prometheus')}/api/v1"
    assert len(fetch(f"{prometheus}/alertmanagers")["data"]["activeAlertmanagers"]) == 1
    (group,) = fetch(f"{prometheus}/rules")["data"]["groups"]
    assert {(rule["health"], rule["state"] == "firing") for rule in group["rules"]} == {("ok", False)}
    for rule in group["rules"]:
        assert all(query(stack, name) for name in re.findall(r"damstream_\w+", rule["query"])), rule["name"]


def test_the_alarm_reaches_alertmanager(stack):
    def firing():
        alerts = fetch(f"{stack.url('alertmanager')}/api/v2/alerts")
        return [alert for alert in alerts if alert["labels"].get("kind") == "limit" and "point" in alert["labels"]]

    (alert,) = eventually(firing)
    assert (alert["labels"]["point"], alert["receivers"]) == (POINT, [{"name": "operators"}])


def test_either_worker_shows_the_site_and_only_its_owner_has_its_series(stack):
    workers = [stack.url("worker-1"), stack.url("worker-2")]
    for url in workers:
        assert POINT in [alarm["point"] for alarm in read(f"{url}/page/overview?site={SITE}")["alarms"]]
    assert sorted("damstream_point_value{" in read(f"{url}/metrics") for url in workers) == [False, True]


def test_metrics_are_documented_and_hold_no_secret(stack):
    text = "".join(read(f"{stack.url(name)}/metrics") for name in ("worker-1", "worker-2", "gateway"))
    names = {name for name in re.findall(r"# TYPE damstream_(\w+)", text) if not name.endswith("_created")}
    assert names == set(re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/metrics.md").read_text(), re.MULTILINE))
    assert not any(secret in text for secret in [*SECRETS.values(), *stack.tokens.values()])


@pytest.mark.parametrize("name", ["worker-1", "gateway"])
def test_only_the_health_checks_answer_without_a_credential(stack, name):
    url, sender = stack.url(name), f"Bearer {stack.tokens['send']}"
    assert fetch(f"{url}/healthz") == fetch(f"{url}/readyz") == {"ok": True}
    assert {status(f"{url}{path}") for path in ("/", "/metrics", "/sites", f"/sites/{SITE}/audit")} == {401}
    assert {status(f"{url}{path}", {"site": SITE}) for path in ("/readings", "/commands")} == {401}
    assert status(f"{url}/metrics", Authorization=sender) == 403


def test_a_login_on_one_worker_acts_under_its_name_on_the_other(stack):
    first, second = stack.url("worker-1"), stack.url("worker-2")
    login = json.dumps({"token": stack.tokens["operate"]}).encode()
    with build_opener(ProxyHandler({})).open(
        Request(f"{first}/session", login, {"Content-Type": "application/json"})
    ) as answer:
        cookie = answer.headers["Set-Cookie"].partition(";")[0]
    alarm = fetch(f"{second}/sites/{SITE}/alarms", Cookie=cookie)["records"][0]
    assert fetch(f"{second}/commands", action("acknowledge", SITE, alarm=alarm["id"]), Cookie=cookie)["ok"]
    assert [entry["who"] for entry in read(f"{first}/sites/{SITE}/audit")["records"]] == ["operate"]


async def test_the_broker_takes_a_transaction(stack):
    producer = AIOKafkaProducer(bootstrap_servers=stack.address("kafka", 9092), transactional_id="logger")
    try:
        async with asyncio.timeout(60):
            await producer.start()
            async with producer.transaction():
                assert (await producer.send_and_wait("dam.readings", b"[]")).offset >= 0
    finally:
        await producer.stop()


def test_redis_keeps_every_write_and_asks_for_its_password(stack):
    with redis.Redis(port=stack.host_port("redis"), password=SECRETS["REDIS_PASSWORD"]) as client:
        settings = client.config_get("append*", "maxmemory-policy")
    assert {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}.items() <= settings.items()
    with pytest.raises(redis.AuthenticationError), redis.Redis(port=stack.host_port("redis"), retry=None) as client:
        client.ping()


def test_once_the_workers_are_dead_no_panel_looks_quiet(stack):
    """The last test, since it ends them."""
    for name in ("worker-1", "worker-2"):
        stack.running[name].kill()
    eventually(lambda: not query(stack, "damstream_healthy"))

    def shown(dashboard, title):
        return query(stack, panel(dashboard, title)["targets"][0]["expr"])

    for dashboard in ("dam", "point"):
        assert [row["metric"] for row in shown(dashboard, "Standing alarms")] == [{"kind": UNKNOWN}]
    figures = {
        each["title"]: float(found[0]["value"][1])
        for name, dashboard in DASHBOARDS.items()
        for each in dashboard["panels"]
        if each["type"] == "stat" and (found := shown(name, each["title"]))
    }
    assert figures == {"Workers down": 2, "Sites being scored": 0, "Gateway links down": 0}
