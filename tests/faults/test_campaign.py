"""A short campaign, and proof that its checker notices each kind of harm."""

import copy
import uuid

import pytest

from tests.faults.campaign import Campaign, full_plan
from tests.faults.checker import complaints
from tests.faults.traffic import FRAIL, LARGE
from tests.service.topics import Topics

# Kafka's restarts take too long for this form; tests/service/test_failures.py has one.
PLAN = {
    "worker": [
        "kill -9 after archive",
        "frozen at the archive's write",
        "joins or leaves",
        "kill -9 after step 3",
        "alarm storm",
        "damaged site",
    ],
    "server": ["Redis out of memory", "PostgreSQL killed", "Redis killed"],
    "serve": [
        *(f"kill -9 after step {step}" for step in (1, 2, 3, 4)),
        "kill -9 after archive",
        "disk full",
        "refresh crashes",
        "refresh hangs",
        "alarm storm",
        "damaged site",
    ],
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory, kafka):
    topics = Topics(kafka, f"test-{uuid.uuid4().hex[:10]}")
    return Campaign(tmp_path_factory.mktemp("faults"), PLAN, seed=0, storm_points=100, topics=topics).run()


@pytest.mark.parametrize("rig", [0, 1], ids=["workers", "serve"])
def test_nothing_is_lost_or_counted_twice(outcomes, rig):
    sent, evidence, found = outcomes[rig]
    assert not found, "\n".join(found[:20])
    assert sent.breaches and sent.bad and sent.set_aside and sent.voided
    assert all(forecast["model"] for forecast in evidence.forecasts if forecast["site"] not in (LARGE, FRAIL))


def test_the_long_campaign_has_at_least_200_faults():
    assert sum(map(len, full_plan().values())) >= 200


def drop(records, like, *fields):
    records[:] = [each for each in records if any(each[field] != like[field] for field in fields)]


def a_change(evidence, kind, state, site):
    return next(
        each for each in evidence.alarm_log if (each["kind"], each["state"], each["site"]) == (kind, state, site)
    )


def a_breach(evidence, state):
    return a_change(evidence, "limit", state, LARGE)


def a_bad_message(evidence):
    return next(each for each in evidence.rejected if "bad" in each["input"])


def forget(evidence, change, *fields):
    """As if the service had never made it."""
    for records in (evidence.alarm_log, *evidence.deliveries.values()):
        drop(records, change, *fields)


def lose_a_forecast(evidence):
    drop(evidence.forecasts, evidence.forecasts[50], "site", "point", "time")


def take_a_correction_twice(evidence):
    evidence.forecasts.append(next(each for each in evidence.forecasts if each["revision"]) | {"revision": 3})


def invent_a_forecast(evidence):
    evidence.forecasts.append(evidence.forecasts[0] | {"time": "2001-01-01T00:00:00Z"})


def lose_a_rejection(evidence):
    drop(evidence.rejected, a_bad_message(evidence), "input")


def reject_good_input(evidence):
    evidence.rejected.append(a_bad_message(evidence) | {"input": "{}"})


def store_a_reading_twice(evidence):
    raw = evidence.windows["dam-0", "P1"].raw
    raw.append(raw[-1])


def spoil_a_day(seen=0, used=0, mean=0):
    def spoil(evidence):
        days = evidence.windows["dam-0", "level"].days
        days[max(days)] = tuple(map(sum, zip(days[max(days)], (seen, used, mean), strict=True)))

    return spoil


def miss_a_breach(evidence):
    forget(evidence, a_breach(evidence, "raised"), "id")


def raise_a_breach_twice(evidence):
    evidence.alarm_log.append(a_breach(evidence, "raised") | {"id": "limit-again"})


def leave_an_alarm_standing(evidence):
    forget(evidence, ending := a_breach(evidence, "cleared"), "id", "seq")
    evidence.standing.append(ending)


def end_an_alarm_unannounced(evidence):
    forget(evidence, a_breach(evidence, "cleared"), "id", "seq")


def store_a_change_twice(evidence):
    evidence.alarm_log.append(a_breach(evidence, "raised") | {"state": "changed"})


def lose_a_delivery(sink):
    return lambda evidence: drop(evidence.deliveries[sink], a_breach(evidence, "cleared"), "id", "seq")


def deliver_the_end_first(evidence):
    evidence.deliveries["webhook"].insert(0, a_breach(evidence, "cleared"))


def publish_what_is_not_stored(evidence):
    evidence.deliveries["topic"].append(a_breach(evidence, "raised") | {"level": "warning"})


def drop_readings_of_a_damaged_site_silently(evidence):
    drop(evidence.rejected, {"reason": "site_set_aside"}, "reason")


def miss_an_alarm_of_the_damaged_site(kind, state):
    return lambda evidence: forget(evidence, a_change(evidence, kind, state, FRAIL), "id", "seq")


def archive_a_revision_again(evidence):
    site, channel, time, _, *rest = evidence.archive[0]
    evidence.archive.append((site, channel, time, 9, *rest))


def lose_a_void(evidence):
    evidence.archive.remove(next(row for row in evidence.archive if row[-1] == "void"))


HARMS = {
    "not each revision once": archive_a_revision_again,
    "'void')] was due": lose_a_void,
    "the archive and the store differ": lambda evidence: evidence.archived_alarms.append(a_breach(evidence, "raised")),
    "its alarm stands": lambda evidence: evidence.alarm_log.append(a_breach(evidence, "raised") | {"kind": "outage"}),
    "its sender was not told": drop_readings_of_a_damaged_site_silently,
    "service alarms were raised at []": miss_an_alarm_of_the_damaged_site("service", "raised"),
    "service alarms were cleared at []": miss_an_alarm_of_the_damaged_site("service", "cleared"),
    "1 alarms where 2 was due": miss_an_alarm_of_the_damaged_site("limit", "raised"),
    "no forecast or rejection": lose_a_forecast,
    "taken twice": take_a_correction_twice,
    "a forecast of nothing sent": invent_a_forecast,
    "no rejection": lose_a_rejection,
    "good input was rejected": reject_good_input,
    "is not its latest readings": store_a_reading_twice,
    "miscounted": spoil_a_day(seen=1),
    "seen and": spoil_a_day(used=1),
    "a wrong mean": spoil_a_day(mean=0.01),
    "0 alarms where 1 was due": miss_a_breach,
    "2 alarms where 1 was due": raise_a_breach_twice,
    "left standing by mistake": leave_an_alarm_standing,
    "the state and the log disagree": end_an_alarm_unannounced,
    "an impossible life": store_a_change_twice,
    "not delivered to the topic": lose_a_delivery("topic"),
    "not delivered to the webhook": lose_a_delivery("webhook"),
    "out of order at the webhook": deliver_the_end_first,
    "what the store does not have": publish_what_is_not_stored,
}


@pytest.mark.parametrize("complaint", HARMS)
def test_the_checker_notices(outcomes, complaint):
    sent, evidence, _ = outcomes[0]
    spoiled = copy.deepcopy(evidence._replace(forecasts=None))._replace(forecasts=list(evidence.forecasts))
    HARMS[complaint](spoiled)
    assert complaint in " ".join(complaints(sent, spoiled))
