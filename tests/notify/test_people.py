"""`--notify`, against a real mail server and a receiver of Apprise's JSON."""

import asyncio
import io
import logging
from itertools import pairwise
from types import SimpleNamespace

import apprise
import pytest
from prometheus_client import generate_latest

from damstream import clock
from damstream.errors import InputError
from damstream.notify import digest
from damstream.notify import people as sender
from damstream.notify.destinations import Destinations
from damstream.notify.route_check import check_routes
from damstream.notify.topic import topic_route
from tests.notify.changes import SITE, change, storm
from tests.notify.waiting import eventually
from tests.servers import free_port

LATER = "2999-01-01T00:00:00Z"


def as_json(receiver):
    return receiver.url.replace("http", "json")


@pytest.fixture
def log(caplog):
    """What reaches the root logger, as the service's log does. `caplog` also taps loggers that are cut off."""
    caplog.set_level("DEBUG")
    handler = logging.StreamHandler(io.StringIO())
    logging.root.addHandler(handler)
    yield handler.stream
    logging.root.removeHandler(handler)


async def test_an_alarm_is_mailed_with_its_response_and_is_not_mailed_again_after_a_restart(outbox, mail):
    async with outbox.delivering(notify=[mail.url()]):
        outbox.change("a", "raised", "critical", response="Call duty@example.org", advice="Read it again")
        await eventually(lambda: mail.messages and outbox.backlog("notify-1") == 0)
    async with outbox.delivering(notify=[mail.url()]):
        outbox.change("a", "cleared", "critical")
        await eventually(lambda: len(mail.messages) == 2)
    raised, cleared = mail.messages
    assert (raised["Subject"], cleared["Subject"]) == (f"CRITICAL {SITE}: limit <P1>", f"CLEARED {SITE}: limit <P1>")
    assert raised.get_content_type() == "text/plain"
    assert raised.get_content().splitlines() == ["P1 raised", "Call duty@example.org", "Alarm a"]


async def test_routes_are_chosen_by_level_and_site(outbox, mail):
    outbox.store.swap_config("weir", None, b"{}")
    routes = [mail.url("all"), f"level=critical,{mail.url('chief')}", f"site=weir,site=wier,{mail.url('keeper')}"]
    async with outbox.delivering(notify=routes, sites=[SITE, "weir"]):
        outbox.commit([change("a", level="critical", message="Breach")])
        outbox.commit([change("b", site="weir", message="Seepage")])
        await eventually(lambda: mail.to("chief") and mail.to("keeper") and len(heard(mail, "all")) == 2)
        assert outbox.notifier.warnings() == ["notify-3 is for the site 'wier', but there is none of that id"]
    assert (heard(mail, "chief"), heard(mail, "keeper")) == (["Breach"], ["Seepage"])


async def test_a_site_that_no_route_takes_is_a_warning(outbox, mail, log):
    outbox.store.swap_config("weir", None, b"{}")
    async with outbox.delivering(notify=[f"site=weir,{mail.url()}"], sites=[SITE, "weir"]):
        [warning] = await eventually(outbox.notifier.warnings)
    assert warning.startswith(f"the alarms of {SITE} are sent to nobody") and warning in log.getvalue()


async def test_having_no_route_is_a_warning_though_there_is_a_topic_and_a_heartbeat(outbox, people):
    async with outbox.delivering(heartbeat=people.url, routes=[topic_route(None)]):
        assert outbox.notifier.warnings() == ["Alarms are sent to nobody: set --notify, --alertmanager or --webhook."]


def heard(mail, name):
    return [word for word in ("Breach", "Seepage") if any(word in each.get_content() for each in mail.to(name))]


async def test_a_storm_at_two_dams_is_a_digest_with_the_most_urgent_first(outbox, mail):
    async with outbox.enrolled(notify=[mail.url()], sites=[SITE, "weir"]):
        outbox.commit(storm(10_000))
        outbox.commit([change("w", site="weir")])
    async with outbox.delivering(notify=[mail.url()], sites=[SITE, "weir"]):
        await eventually(
            lambda: outbox.backlog("notify-1") == outbox.backlog("notify-1", "weir") == 0 and len(mail.messages)
        )
        await eventually(lambda: any("1,001 critical" in each["Subject"] for each in mail.messages))
    assert len(mail.messages) <= 2
    [message] = [each for each in mail.messages if "1,001 critical" in each["Subject"]]
    items = message.get_content().replace("\r", "").strip().split("\n\n")
    assert items[0].startswith(f"CRITICAL {SITE}: A region moves.")
    assert all(item.startswith("CRITICAL") for item in items[:50]) and items[50].startswith("And 9,95")


def test_a_storm_that_goes_on_for_an_hour_is_about_a_message_a_minute(monkeypatch):
    messenger, now, sent = sender.Messenger("json://127.0.0.1"), 0.0, []

    async def notify(*given):
        sent.append(now)

    async def storm_for_an_hour():
        nonlocal now
        for second in range(3600):
            now = 1e6 + second
            if messenger.delay(critical) <= 0:
                await messenger.send([digest.News("standing", critical)])

    critical = change("a", level="critical")
    monkeypatch.setattr(sender, "time", SimpleNamespace(monotonic=lambda: now))
    monkeypatch.setattr(messenger, "_notify", notify)
    asyncio.run(storm_for_an_hour())
    assert 60 <= len(sent) < 70 and max(later - earlier for earlier, later in pairwise(sent)) == 60


async def test_an_sms_keeps_to_its_length_and_still_says_the_worst(outbox, people, mail, monkeypatch):
    service = type(apprise.Apprise.instantiate(as_json(people)))
    for name, limit in (("body_maxlen", 160), ("title_maxlen", 0)):  # as Apprise's SMS services have
        monkeypatch.setattr(service, name, limit)
    async with outbox.delivering(notify=[as_json(people)]):
        outbox.commit(storm(100))
        [body] = await eventually(lambda: people.bodies)
    assert len(body["message"].encode()) <= 160
    assert body["message"].startswith(f"{SITE}: 11 critical, 90 warning\n") and "A region moves." in body["message"]


async def test_users_text_stays_text(outbox, mail, people):
    text = "<b>P1</b> @everyone <!channel> [here](http://127.0.0.1)\r\nBcc: thief@example.org"
    async with outbox.delivering(notify=[mail.url(), mail.url("web") + "&format=html", as_json(people)]):
        outbox.change("a", "raised", point=text, message=text, response=text, acknowledged_by=text)
        await eventually(lambda: len(mail.messages) == 2 and people.bodies)
    [plain], [web], [chat] = mail.to(), mail.to("web"), people.bodies
    assert plain["Bcc"] is None and "Bcc: thief" in plain["Subject"] and "<b>P1</b>" in plain.get_content()
    html = web.get_body(["html"]).get_content()
    assert "&lt;b&gt;P1" in html and "<b>P1" not in html
    assert not any(markup in chat["title"] + chat["message"] for markup in ("@everyone", "<!channel", "](", "\r"))


async def test_a_message_whose_text_is_refused_is_sent_without_it(outbox, mail):
    mail.refuses = lambda message: "lottery" in message.get_content()
    async with outbox.delivering(notify=[mail.url()]):
        outbox.change("a", "raised", "critical", message="lottery")
        [message] = await eventually(lambda: mail.messages)
    assert message.get_content().startswith("1 critical. The details could not be sent")


async def test_people_are_told_of_a_service_that_does_not_work(outbox, mail):
    outbox.healthy = False
    async with outbox.enrolled(notify=[mail.url()], silent_after="5s"):
        [message] = await eventually(lambda: mail.messages)
        assert "CRITICAL" in message["Subject"] and "the disk is full" in message.get_content()
        outbox.healthy = True
        await eventually(lambda: "working again" in mail.messages[-1].get_content())
    assert len(mail.messages) == 2


async def test_a_failing_service_is_reported_without_its_secrets(outbox, people, other, mail, log):
    people.status = 401
    routes = [
        as_json(people).replace("//", "//user:s3cret@") + "/s3cret?key=s3cret",
        f"mailto://user:s3cret@127.0.0.1:{free_port()}?from=s3cret@example.org&to=s3cret@example.org",
    ]
    async with outbox.delivering(webhooks=[other.url], notify=routes, silent_after="5s"):
        outbox.change("a", "raised")
        await eventually(lambda: len(other.bodies) == 3)
        shown = [generate_latest(outbox.registry), outbox.notifier.warnings(), other.bodies, outbox.store.dump(SITE)]
    assert "401" in log.getvalue() and "s3cret" not in log.getvalue() + repr(shown)


@pytest.mark.parametrize("url", ["s3cret", "nosuch://s3cret", "slack://s3cret", "level=s3cret,json://127.0.0.1", ""])
def test_a_wrong_url_is_refused_without_being_quoted(url, log):
    with pytest.raises(InputError, match="--notify") as refusal:
        Destinations.parse([], [], None, notify=[url])
    assert "s3cret" not in str(refusal.value) + log.getvalue()


@pytest.mark.parametrize(
    "rest",
    [
        "to=s3cret.example.org",
        "to=duty@example.org,s3cret.example.org",
        "to=duty@example.org&cc=s3cret.example.org",
        "to=duty@example.org&to=s3cret@example.org",
        "to=duty@example.org&name=dam,json://127.0.0.1/s3cret",
    ],
)
def test_a_url_that_would_leave_someone_out_is_refused(rest, log):
    with pytest.raises(InputError, match="--notify") as refusal:
        Destinations.parse([], [], None, notify=[f"mailto://127.0.0.1?from=dam@example.org&{rest}"])
    assert "s3cret" not in str(refusal.value) + log.getvalue()


@pytest.mark.parametrize("copy", ["cc", "bcc"])
def test_a_copy_is_another_recipient_so_its_failure_does_not_flood_the_first(mail, copy):
    assert sender.Messenger(f"{mail.url()}&{copy}=gone@example.org").several_recipients
    assert not sender.Messenger(mail.url()).several_recipients


async def test_a_failure_to_mail_says_what_to_mend(mail):
    causes = {
        mail.url().replace(str(mail.port), str(free_port())): "nothing listens",
        mail.url().replace("mailto:", "mailtos:"): "that form of TLS",
    }
    results = await check_routes(Destinations.parse([], [], None, notify=list(causes)), None, "critical")
    assert all(cause in result.detail for cause, result in zip(causes.values(), results, strict=True)), results


def test_the_end_of_a_shelving_is_written_for_people():
    news = digest.News("shelved", change("a", "changed", shelved_until="2027-01-02T15:28:15.616012Z"))
    assert digest.body([news], 1000).startswith("Shelved until 2027-01-02 15:28 UTC.")


WARNING, CRITICAL, CLEARED = change("a"), change("a", "changed", "critical"), change("a", "cleared")
ACKNOWLEDGED = change("a", "changed", acknowledged_by="Ana")
SHELVED = change("a", "changed", shelved_until=LATER)


@pytest.mark.parametrize(
    ("lowest", "batches", "told"),
    [
        ("warning", [[WARNING], [WARNING], [CRITICAL], [CLEARED]], "standing - standing cleared"),
        ("warning", [[WARNING, CLEARED]], "brief"),
        ("warning", [[WARNING], [CRITICAL, CLEARED]], "standing brief"),
        ("warning", [[WARNING], [change("a", "changed", message="Now on the low side")]], "standing standing"),
        ("warning", [[WARNING], [ACKNOWLEDGED], [ACKNOWLEDGED], [CRITICAL]], "standing acknowledged - standing"),
        ("warning", [[WARNING], [SHELVED], [SHELVED], [change("a", "changed")]], "standing shelved - standing"),
        ("warning", [[WARNING], [SHELVED], [CRITICAL]], "standing shelved standing"),
        ("warning", [[WARNING], [SHELVED], [change("a", "cleared", shelved_until=LATER)]], "standing shelved -"),
        ("warning", [[change("a", shelved_until=LATER)], [change("a", "changed")]], "- standing"),
        ("warning", [[change("a", shelved_until="2001-01-01T00:00:00Z")]], "standing"),
        ("critical", [[WARNING], [ACKNOWLEDGED], [CLEARED]], "- - -"),
        ("critical", [[WARNING], [CRITICAL], [WARNING], [CLEARED]], "- standing standing cleared"),
        ("critical", [[CRITICAL, WARNING, CLEARED]], "brief"),
    ],
)
def test_what_a_person_is_told(lowest, batches, told):
    known, events = {}, []
    for batch in batches:
        news, updates = digest.news_of(batch, known, lowest, clock.wall())
        known = {alarm: each for alarm, each in (known | updates).items() if each}
        events += [each.event for each in news] or ["-"]
    assert events == told.split()
