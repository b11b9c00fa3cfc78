"""The live page, in Chromium, on a running `damstream serve`."""

import re

import pytest
from playwright.sync_api import expect

from damstream.archive import Batch
from damstream.store import catalog, open_store
from damstream.store.base import Write
from damstream.types.revisions import Revisions
from tests.servers.damstream import NO_ROUTE, Service
from tests.servers.receiver import Receiver
from tests.views.dams import FORMULA, NAMES, RESPONSE, SCRIPT, SITE, SITE_PATH, TOKEN


@pytest.fixture
def page(tab, service):
    tab.goto(service.url)
    log_in(tab, "ana")
    expect(tab.locator(".contact")).to_have_text("In contact")
    return tab


def log_in(page, token):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Log in").click()


def alarm_of(page, point):
    return page.locator("#alarms li").filter(has=page.get_by_role("button", name=point, exact=True)).first


def rows(page):
    return page.locator("#points tbody td:first-child")


def act(page, **fields):
    """Fill the open form in, and send it."""
    for label, text in {"Why": "<u>seen</u>", **fields}.items():
        page.get_by_label(label).fill(text)
    page.locator("dialog .primary").click()


def test_names_and_responses_stay_text_and_nothing_comes_from_outside(page, service):
    assert sorted(rows(page).all_inner_texts()) == sorted(NAMES)
    expect(page.locator("h1")).to_have_text(SITE)
    expect(alarm_of(page, SCRIPT)).to_contain_text(RESPONSE)
    for name in NAMES:
        page.locator("#points").get_by_role("button", name=name, exact=True).click()
        expect(page.locator("#point .name")).to_have_text(name)
    assert page.locator("img, main script").count() == 0
    assert all(url.startswith(service.url) for url in page.asked)


def test_a_point_has_its_charts_with_units_and_its_alarm_is_not_told_by_colour_alone(page):
    alarm_of(page, FORMULA).get_by_role("button", name=FORMULA).click()
    expect(page.locator("#point .name")).to_have_text(FORMULA)
    expect(page.locator("#point h2 .badge")).to_have_text(re.compile("Critical|Warning"))
    expect(page.locator("#point figcaption")).to_have_text(
        [re.compile(rf"{title}.* \(\S+\)") for title in ("Readings", "Residual", "Load parts", "Trend")]
    )
    for layer in ("band.expected", "line.expected", "line.outlook", "dots.reading", "triangles", "line.thermal"):
        assert page.locator(f"#point figure > svg .{layer}").first.bounding_box()["width"] > 10, layer
    expect(page.locator("#loads figcaption")).to_have_text(["Reservoir level (m)", "Air temperature", "Rainfall"])
    outlines = {
        state: page.locator(f".map .mark{state}").first.get_attribute("d") for state in (".normal", ":not(.normal)")
    }
    assert len(set(outlines.values())) == 2


def test_pointing_reads_the_forecast_that_was_issued_in_the_sites_time_and_dragging_zooms(page, service):
    name = page.locator("#point .name").inner_text()
    records = service.records(f"{SITE_PATH}/forecasts")
    last = max((record for record in records if record["point"] == name), key=lambda record: record["time"])
    chart = page.locator("#point figure > svg").nth(1)
    chart.scroll_into_view_if_needed()
    box = chart.bounding_box()
    page.mouse.move(box["x"] + box["width"] - 20, box["y"] + 50)
    readout = page.locator("#point output").nth(1).inner_text().replace("−", "-")
    assert readout.startswith(f"{last['time'][:10]} 08:00")
    assert float(re.search(r"In alarm (\S+)", readout)[1]) == pytest.approx(last["residual"], rel=0.03)

    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] - 100, box["y"] + 50)
    page.mouse.up()
    expect(page.locator("#point figure > svg").first).to_contain_text(re.compile(r"Dec \d{1,2}\D"))


def test_only_the_time_shown_is_read_from_the_archive(page):
    readings = page.locator("#point figure > svg .dots.reading").first
    assert 300 < readings.get_attribute("d").count("M") <= 366
    assert all("&start=" in url for url in page.asked if "/traces" in url)
    page.get_by_role("button", name="All", exact=True).click()
    expect(page.locator("#point figure > svg").first).to_contain_text("2022")
    assert readings.get_attribute("d").count("M") > 1000


def test_the_search_and_the_legend_narrow_the_table_and_the_map(page):
    page.get_by_label("Find a point").fill("大坝")
    expect(rows(page)).to_have_text(["大坝 P5"])
    expect(page.locator(".spot:not(.faint)")).to_have_count(1)
    page.get_by_label("Find a point").fill("")
    page.get_by_role("button", name="No alarm").click()
    assert rows(page).count() > 0 and FORMULA not in rows(page).all_inner_texts()
    expect(page.locator("#points")).to_contain_text("1 point with no position")


def test_a_reader_logs_in_sees_no_actions_and_logs_out(tab, service):
    assert tab.goto(service.url).status == 401
    log_in(tab, "wrong")
    expect(tab.locator(".login .problem")).to_have_text("The token was refused.")
    assert FORMULA not in tab.content()

    log_in(tab, "guest")
    expect(tab.locator(".account")).to_contain_text("guest (read only)")
    tab.reload()
    expect(alarm_of(tab, SCRIPT)).to_be_visible()
    expect(tab.locator("#point figure").first).to_be_visible()
    assert tab.locator(".actions button").count() == 0
    assert tab.evaluate("() => [document.cookie, localStorage.length, sessionStorage.length]") == ["", 0, 0]

    (cookie,) = tab.context.cookies()
    tab.get_by_role("button", name="Log out").click()
    expect(tab.get_by_label("Token")).to_be_visible()
    assert FORMULA not in tab.content()
    tab.context.add_cookies([cookie])
    assert tab.reload().status == 401


def test_a_page_whose_login_ends_says_so_loudly_and_carries_on_after_the_next(tab, service):
    tab.clock.install()
    tab.goto(service.url)
    log_in(tab, "guest")
    expect(tab.locator(".contact")).to_have_text("In contact")
    tab.context.clear_cookies()
    tab.clock.fast_forward(6000)
    expect(tab.locator(".lost #banner")).to_contain_text("The login has ended")
    expect(tab).to_have_title(re.compile("^LOGGED OUT"))
    assert FORMULA not in tab.content()
    log_in(tab, "ana")
    expect(alarm_of(tab, SCRIPT).get_by_role("button", name="Shelve")).to_be_visible()
    expect(tab.locator("#banner")).to_have_text(re.compile(f"^{NO_ROUTE}[^.]*.$"))


def test_a_page_on_another_port_cannot_post_with_the_login(page, service):
    other = page.context.new_page()
    with Receiver() as elsewhere:
        other.goto(elsewhere.url)  # its error page is enough to give the script that origin
        with other.expect_response(f"{service.url}/readings") as answered:
            post = {"method": "POST", "mode": "no-cors", "credentials": "include", "body": "{}"}
            other.evaluate("request => fetch(...request).catch(() => {})", [f"{service.url}/readings", post])
    assert answered.value.status == 403


def test_the_shared_token_asks_who_and_marks_the_answer(tab, service):
    tab.goto(service.url)
    log_in(tab, TOKEN)
    alarm_of(tab, FORMULA).get_by_role("button", name="Acknowledge").click()
    act(tab, Who="Ben")
    expect(tab.locator("#alarms")).to_contain_text("Acknowledged by Ben (shared token)")


def test_acknowledging_goes_into_the_audit_trail_under_the_logins_name(page):
    alarm_of(page, SCRIPT).get_by_role("button", name="Acknowledge").click()
    assert page.get_by_label("Who", exact=True).count() == 0
    act(page)
    expect(page.locator("#alarms")).to_contain_text("Acknowledged by Ana <Ruiz>")
    expect(page.locator("#audit")).to_contain_text("<u>seen</u>")


def test_shelving_takes_the_sites_time_and_a_refusal_is_shown_and_can_be_corrected(page):
    alarm_of(page, FORMULA).get_by_role("button", name="Shelve").click()
    tomorrow = page.get_by_label("Until").input_value()
    act(page, Until="2001-01-01T00:00")
    expect(page.locator("dialog .problem")).to_contain_text("2000-12-31T16:00")
    page.get_by_label("Until").fill(tomorrow)
    page.locator("dialog .primary").click()
    expect(page.locator("#alarms")).to_contain_text(f"Shelved until {tomorrow.replace('T', ' ')}")


def test_a_point_is_taken_out_of_service_and_returned(page):
    page.locator("#points").get_by_role("button", name="P6").click()
    expect(page.locator("#point .name")).to_have_text("P6")
    page.locator("#point").get_by_role("button", name="Take out of service").click()
    act(page)
    expect(page.locator("#point h2")).to_contain_text("Out of service")
    page.locator("#point").get_by_role("button", name="Return to service").click()
    page.get_by_label("Why").fill("mended")
    page.locator("dialog .primary").click()
    expect(page.locator("#point h2")).to_contain_text("No alarm")


def test_the_keyboard_sorts_the_table_and_keeps_its_place(page):
    page.locator("#points th").get_by_role("button", name="Point").focus()
    page.keyboard.press("Enter")
    ascending = rows(page).all_inner_texts()
    page.keyboard.press("Enter")
    assert rows(page).all_inner_texts() == ascending[::-1]


def test_it_fits_a_phone(page):
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.locator("html").evaluate("root => root.scrollWidth") <= 390


def test_bad_requests_get_a_message(service):
    for query, message in {
        "overview?site=nowhere": "there is no site 'nowhere'",
        "traces?site=%3C/title%3E%3Ci%3Edam&channel=P7": "no point or load named 'P7'",
        "traces?site=x&rows=many": "rows must be a whole number",
        "traces?site=x" + "&channel=P6" * 33: "at most 32",
    }.items():
        status, body = service.request(f"/page/{query}")
        assert status == 400 and message in body["message"]


def test_a_site_with_no_readings_a_large_one_that_another_host_scores_and_the_loss_of_contact(
    tab, dam, large, tmp_path
):
    engine, alarms = large
    drawn = [load.id for load in engine.site.loads] + sorted({alarm.point for alarm in alarms if alarm.point})
    with open_store(tmp_path / "data") as store:
        catalog.offer(store, engine.site)
        writer = store.archive().claim(engine.site.id, lambda: 0)
        store.archive().write({writer: Batch(revisions=[Revisions(drawn, engine.archived(drawn), 0, "test")])})
        store.commit([store.claim(1)], {engine.site.id: Write(*engine.changes())})
    tab.clock.install()
    with Service(tmp_path, "serve", dam / "site.toml", "--data", tmp_path / "data") as service:
        tab.goto(service.url)
        expect(tab.locator("#points tbody .badge")).to_have_text(["No reading"] * 6)
        expect(tab.locator("#point")).to_contain_text("Nothing to show")

        tab.get_by_label("Site").select_option(engine.site.id)
        expect(tab.locator(".spot")).to_have_count(964)
        expect(tab.locator("#point figure > svg")).to_have_count(4)
        expect(tab.locator(".contact")).to_have_text("In contact")
        assert rows(tab).count() < 20
    tab.clock.fast_forward(60_000)
    expect(tab.get_by_role("alert")).to_contain_text(re.compile(r"No contact with the service.* \d+ seconds old"))
    expect(tab).to_have_title(re.compile("^NO CONTACT"))
    with service:
        tab.clock.fast_forward(6000)
        expect(tab.locator("#banner")).to_have_text(re.compile(f"^{NO_ROUTE}[^.]*.$"))
