"""`serve`, through its HTTP API."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.intake.test_cases import CASES
from tests.servers.damstream import Service, damstream, eventually
from tests.service import faulty
from tests.service.dams import START, action, identities, is_limit, reading, site_file

UPLINKS = CASES / "uplink-empty-payload"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """One process for the tests that leave it running. Each has a site of its own."""
    folder = tmp_path_factory.mktemp("serve")
    files = [site_file(folder, name) for name in ("receipts", "paged", "actions", "sent", "ahead", "hand")]
    files.append(site_file(folder, "crowd", [f"P{number}" for number in range(1, 41)]))
    files.append(UPLINKS / "site.toml")
    service = Service(folder, "serve", *files, site_file(folder, "waits", load_wait="1s"))
    service.environment = {"DAMSTREAM_DATA": str(folder / "data")}
    with service:
        yield service


def test_the_sender_is_told_what_was_rejected(service):
    status, receipt = service.request(
        "/readings", [reading(0, site="receipts"), reading(1, site="receipts", point="P9")]
    )
    assert (status, receipt["readings"], receipt["rejected"]) == (200, 1, 1)
    assert "P9" in receipt["rejections"][0]["message"]
    assert service.records("/sites/receipts/rejected") == receipt["rejections"]

    status, receipt = service.request("/readings", b"\xff{")
    assert (status, receipt["readings"]) == (422, 0)
    assert service.records("/rejected")[-1] == receipt["rejections"][0]
    assert service.request("/readings", b" " * (17 << 20))[0] == 413


def test_many_senders_at_once_each_get_their_own_receipt(service):
    def post(size):
        readings = [reading(n, site="crowd", point=f"P{size}") for n in range(size)]
        receipt = service.request("/readings", readings + readings[: size % 3])[1]
        return receipt["new"], receipt["duplicate"]

    with ThreadPoolExecutor(20) as senders:
        assert list(senders.map(post, range(1, 41))) == [(size, size % 3) for size in range(1, 41)]
    assert len(identities(service.records("/sites/crowd/forecasts"))) == sum(range(1, 41))


def test_results_are_read_in_pages(service):
    lines = "\r\n".join(json.dumps(reading(n, n, "paged")) for n in range(10)).encode()
    assert service.request("/readings", lines, Content_Type="application/x-ndjson")[1]["readings"] == 10
    assert [each["value"] for each in service.records("/sites/paged/forecasts?limit=2")] == [8, 9]
    _, page = service.request("/sites/paged/forecasts?after=3&limit=2")
    assert ([each["value"] for each in page["records"]], page["last"], page["missed"]) == ([3, 4], 5, 0)
    assert service.request("/sites/paged/forecasts?after=x")[0] == 400
    assert service.request("/sites/nowhere/forecasts")[0] == 404
    (paged,) = (each for each in service.records("/sites") if each["site"] == "paged")
    assert (paged["points"], paged["model"]) == (2, None)


def test_an_action_is_answered_and_audited_once(service):
    service.request("/readings", reading(0, 120, "actions"))
    (alarm,) = filter(is_limit, service.records("/sites/actions/alarms"))
    acknowledge = action("acknowledge", "actions", alarm=alarm["id"])
    assert service.request("/commands", acknowledge) == service.request("/commands", acknowledge)
    assert [entry["who"] for entry in service.records("/sites/actions/audit")] == ["Duty engineer"]
    assert [each["state"] for each in service.records("/sites/actions/alarms?after=0")] == ["raised", "changed"]

    assert service.request("/commands", action("out_of_service", "actions", point="P9"))[0] == 422
    assert service.request("/commands", action("out_of_service", "nowhere", point="P1"))[0] == 422
    status, refusal = service.request("/commands", action("acknowledge", "actions"))
    assert status == 400 and "`alarm`" in refusal["message"]


def test_a_reading_whose_load_never_comes_is_scored_after_the_wait(service):
    service.request("/readings", [{"site": "waits", "time": START, "values": {"level": 200}}, reading(1, site="waits")])
    assert eventually(lambda: service.records("/sites/waits/forecasts"))[0]["value"] == 51


def test_send_reports_what_the_files_and_the_service_reject(service, tmp_path):
    (tmp_path / "new.csv").write_text(f"time,point,value\n{START},P1,1\nnever,P1,2\n{START},P3,3\n")
    sent = damstream("send", site_file(tmp_path, "sent", ["P1", "P3"]), tmp_path / "new.csv", "--url", service.url)
    assert sent.returncode == 0
    assert sent.stdout == "Sent 1 reading of sent.\nThe service took them as: 1 new, 1 rejected.\n"
    assert "Rejected in the files: 1" in sent.stderr and "Rejected by the service: 1" in sent.stderr

    wrong = damstream("send", site_file(tmp_path, "other"), tmp_path / "new.csv", "--url", service.url)
    assert wrong.returncode == 2 and "there is no site 'other'" in wrong.stderr
    assert wrong.stderr.endswith("does it have this site file?\n")


@pytest.mark.parametrize(("point", "good_rows", "status"), [("P1", f"{START},P1,1\n", 0), ("P2", "", 2)])
def test_a_breach_in_a_row_that_send_rejects_raises_its_alarm(service, tmp_path, point, good_rows, status):
    (tmp_path / "new.csv").write_text(f"time,point,value\n{good_rows}2999-01-01T00:00:00Z,{point},101\n")
    sent = damstream("send", site_file(tmp_path, "ahead"), tmp_path / "new.csv", "--url", service.url)
    assert sent.returncode == status
    alarms = service.request("/sites/ahead/alarms")[1]["records"]
    assert [(alarm["kind"], alarm["level"]) for alarm in alarms if alarm["point"] == point] == [("limit", "critical")]


def test_a_data_folder_and_a_port_have_one_process(service, tmp_path):
    second = damstream("serve", site_file(tmp_path), "--data", service.folder / "data", "--listen", "127.0.0.1:0")
    assert second.returncode == 2 and "another process is serving" in second.stderr
    second = damstream("serve", site_file(tmp_path), "--data", tmp_path / "data", "--listen", service.address)
    assert second.returncode == 2 and "change --listen" in second.stderr


@pytest.mark.parametrize(("step", "stored"), [(2, 0), (3, 1)])
def test_a_reading_is_not_acknowledged_before_it_is_stored(tmp_path, serve, step, stored):
    crashing = serve(site_file(tmp_path), program=faulty.program(f"crash-after-step-{step}"))
    with pytest.raises(OSError):
        crashing.request("/readings", reading(0, 120))
    crashing.kill()

    service = serve(site_file(tmp_path))
    assert len(service.records("/sites/weir/forecasts")) == stored
    assert service.request("/readings", reading(0, 120))[0] == 200
    assert len(service.records("/sites/weir/forecasts")) == len(service.records("/sites/weir/alarms?after=0")) == 1
    assert service.stop() == 0


@pytest.mark.parametrize(("fault", "why"), [("refresh-crashes", "status 3"), ("refresh-hangs", "more than 1 s")])
def test_a_failed_refresh_is_reported_and_holds_nothing_up(tmp_path, serve, fault, why):
    service = serve(site_file(tmp_path), "--refresh-timeout", "1s", program=faulty.program(fault))
    service.request("/readings", [reading(86_400 * day) | {"history": True} for day in range(30)])
    status, answer = service.request("/commands", {"action": "end_history", "site": "weir", "id": "1"})
    assert status == 422 and why in answer["message"]

    for day in range(30, 35):
        assert service.request("/readings", reading(86_400 * day))[0] == 200
    assert len(service.records("/sites/weir/forecasts")) == 5
    assert why in service.records("/sites")[0]["problem"]
    assert service.metric("damstream_refresh_seconds_count") == 1  # it backs off


def test_a_bound_and_a_remark_reach_the_archive_and_the_limits(service):
    messages = [reading(0, ">500", site="hand") | {"note": "weir drowned"}, reading(1, 5, site="hand") | {"note": "ok"}]
    assert service.request("/readings", messages)[0] == 200
    rows = service.records("/sites/hand/readings?revisions=true")
    assert [(row["value"], row["status"], row["note"]) for row in rows] == [
        (500, "above", "weir drowned"),
        (5, "measured", "ok"),
    ]
    assert [each["value"] for each in service.records("/sites/hand/forecasts")] == [5]
    assert any(map(is_limit, service.records("/sites/hand/alarms?after=0")))


def test_an_empty_uplink_clears_no_alarm_and_a_repeated_one_counts_once(service):
    lines = (UPLINKS / "in.jsonl").read_bytes().splitlines()
    for line in (*lines, lines[-1].replace(b"08:00:00", b"08:00:04")):
        assert service.request("/readings", line)[0] == 200
    assert [row["value"] for row in service.records("/sites/mill-dam/readings")] == [204, 204]
    assert [alarm["state"] for alarm in service.records("/sites/mill-dam/alarms?after=0")] == ["raised"]


def test_a_clock_that_was_reset_while_the_service_was_down_is_known(tmp_path):
    arguments = "serve", site_file(tmp_path), "--data", tmp_path / "data"
    with Service(tmp_path, *arguments) as service:
        assert service.request("/readings", reading(0))[0] == 200
        assert service.stop() == 0
    with Service(tmp_path, *arguments) as service:
        _, receipt = service.request("/readings", reading(1) | {"time": "2000-01-01T00:10Z"})
    assert [each["reason"] for each in receipt["rejections"]] == ["unset_clock"]
