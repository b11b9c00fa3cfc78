"""Compares what came out with what was sent. It imports nothing of damstream, and knows only what the docs promise."""

import math
import re
from collections import Counter, defaultdict
from datetime import datetime
from typing import NamedTuple

DAY = 86_400
RAW = 256  # readings that a window holds at least


class Window(NamedTuple):
    raw: list  # of time and value, oldest first
    days: dict  # by day number: how many readings were seen, how many are in the mean, and the mean


class Evidence(NamedTuple):
    forecasts: list
    rejected: list
    deliveries: dict  # by sink: the alarm records, as they came
    alarm_log: list  # in the store
    standing: list  # in the store
    windows: dict  # by site and channel
    archive: list  # its rows: site, channel, time in seconds, revision, value and status
    archived_alarms: list


def complaints(sent, evidence):
    return [
        *_of_forecasts(sent, evidence),
        *_of_rejections(sent, evidence),
        *_of_windows(sent, evidence),
        *_of_archive(sent, evidence),
        *_of_outages(evidence),
        *_of_alarms_due(sent, evidence),
        *_of_damaged_sites(sent, evidence),
        *_of_alarm_lives(evidence),
        *_of_deliveries(evidence),
    ]


def _reading(record):
    return record["site"], record["point"], int(datetime.fromisoformat(record["time"]).timestamp())


def _of_forecasts(sent, evidence):
    found = defaultdict(set)
    for forecast in evidence.forecasts:
        found[_reading(forecast)].add((forecast["revision"], forecast["value"]))
    for reading in sent.to_forecast:
        due = set(enumerate(sent.values[reading]))
        if missing := due - found[reading]:
            yield f"no forecast or rejection: {reading}, revision and value {missing}"
        if extra := found[reading] - due:
            yield f"taken twice or out of order: {reading} has revision and value {extra}"
    for reading in found.keys() - sent.to_forecast:
        yield f"a forecast of nothing sent: {reading}"


def _of_rejections(sent, evidence):
    named, set_aside = set(), set()
    for rejection in evidence.rejected:
        if rejection["reason"] == "site_set_aside" and _reading(rejection) in sent.set_aside:
            set_aside.add(_reading(rejection))
            continue
        named.update(words := re.findall(r"bad\d{6}", rejection["input"]))
        if not words:
            yield f"good input was rejected: {rejection}"
    for word in set(sent.bad) - named:
        yield f"no rejection: {word}"
    for reading in sent.set_aside - set_aside:
        yield f"not kept, and its sender was not told: {reading}"


def _of_windows(sent, evidence):
    wild = {_reading(forecast) for forecast in evidence.forecasts if "wild" in forecast["flags"]}
    wild |= sent.breaches.keys()  # a rewind may find one wild, though its forecast stays as it was issued
    series = defaultdict(list)
    for reading in sorted(sent.values.keys() - sent.voided):
        series[reading[:2]].append((reading[2], sent.values[reading][-1]))
    for channel, readings in series.items():
        raw, days = evidence.windows[channel]
        # An overtaken reading that is older than the raw window goes only into its day.
        if raw != readings[-max(len(raw), RAW) :]:
            yield f"the raw window of {channel} is not its latest readings: {sorted({*raw} ^ {*readings[-RAW:]})[:3]}"
        by_day = defaultdict(dict)
        for time, value in readings:
            by_day[time // DAY][time] = value
        for day in by_day.keys() | days.keys():
            values, (seen, used, mean) = by_day[day], days.get(day, (0, 0, None))
            left_out = sum((*channel, time) in wild for time in values)
            if seen != len(values) or not seen - left_out <= used <= seen:
                yield f"miscounted: day {day} of {channel} had {len(values)} readings; {seen} seen and {used} used"
            elif used == seen and not math.isclose(mean, sum(values.values()) / seen, rel_tol=1e-6):
                yield f"a wrong mean: day {day} of {channel} has {mean}"


def _of_archive(sent, evidence):
    held = defaultdict(list)
    for site, channel, time, *revision in sorted(evidence.archive):
        held[site, channel, time].append(tuple(revision))
    for reading in sent.values.keys() | held.keys():
        due = [(number, value, "measured") for number, value in enumerate(sent.values.get(reading, ()))]
        if reading in sent.voided:
            due.append((len(due), due[-1][1], "void"))
        if held[reading] != due:
            yield f"not each revision once: the archive has {held[reading]} of {reading}, where {due} was due"

    def identities(changes):
        """A stand-in's alarms are not archived."""
        kept = (each for each in changes if _is_of_engine(each) and each["site"] not in sent.damaged)
        return Counter((each["site"], each["id"], each["seq"]) for each in kept)

    stored, archived = identities(evidence.alarm_log), identities(evidence.archived_alarms)
    for identity in (stored - archived) | (archived - stored):
        yield f"the archive and the store differ on the alarm change {identity}"


def _of_outages(evidence):
    last = {each["id"]: each for each in evidence.alarm_log if each["kind"] == "outage"}
    for change in last.values():
        if change["state"] != "cleared":
            yield f"the archive is back, but its alarm stands: {change}"


def _is_breach(change):
    return change["kind"] == "limit" and change["point"] is not None


def _of_alarms_due(sent, evidence):
    raised = defaultdict(list)
    for change in filter(_is_breach, evidence.alarm_log):
        if change["state"] == "raised":
            raised[_reading(change)].append(change["id"])
    standing = {alarm["id"] for alarm in evidence.standing}
    for reading in sent.breaches.keys() | raised.keys():
        # One that began while its site was set aside is raised then, and again when the site is restored.
        due = (reading in sent.breaches) * (1 + (reading in sent.set_aside))
        if len(ids := set(raised[reading])) != due or len(raised[reading]) != due:
            yield f"{len(raised[reading])} alarms where {due} was due: {reading}"
        elif bool(ids & standing) != sent.breaches[reading]:
            yield f"{'ended' if sent.breaches[reading] else 'left standing'} by mistake: {ids} of {reading}"


def _of_damaged_sites(sent, evidence):
    """Each damage is one critical alarm that names its site, and ends with the restore."""
    alarms = [each for each in evidence.alarm_log if (each["kind"], each["level"]) == ("service", "critical")]
    for state in ("raised", "cleared"):
        sites = [each["site"] for each in alarms if each["state"] == state and each["site"] in each["message"]]
        if sorted(sites) != sorted(sent.damaged):
            yield f"the state of {sent.damaged} was damaged, but critical service alarms were {state} at {sites}"


def _is_of_engine(change):
    """An alarm about a sink or an outage is in no site's state, and a kill may lose or repeat a record of it."""
    return change["kind"] not in ("delivery", "outage")


def _lives(changes):
    lives = defaultdict(list)
    for change in filter(_is_of_engine, changes):
        lives[change["site"], change["id"]].append(change)
    return lives


def _of_alarm_lives(evidence):
    """Of every kind, also those that take a model to foretell."""
    lives = _lives(evidence.alarm_log)
    for alarm, changes in lives.items():
        numbers, states = [each["seq"] for each in changes], " ".join(each["state"] for each in changes)
        if numbers != [*range(1, len(changes) + 1)] or not re.fullmatch("raised( changed)*( cleared)?", states):
            yield f"an impossible life: {alarm} was {states}, numbered {numbers}"
    open_ended = {alarm for alarm, changes in lives.items() if changes[-1]["state"] != "cleared"}
    for alarm in open_ended ^ _lives(evidence.standing).keys():
        yield f"the state and the log disagree on whether {alarm} stands"


def _of_deliveries(evidence):
    """A record may come again at any time, but the first copies must be the stored ones, in each alarm's order."""
    stored = {(each["site"], each["id"], each["seq"]): each for each in filter(_is_of_engine, evidence.alarm_log)}
    for sink, records in evidence.deliveries.items():
        came, latest = set(), defaultdict(int)
        for record in filter(_is_of_engine, records):
            identity = record["site"], record["id"], record["seq"]
            if record != stored.get(identity):
                yield f"the {sink} got what the store does not have: {record}"
            elif identity not in came:
                came.add(identity)
                if record["seq"] < latest[identity[:2]]:
                    yield f"out of order at the {sink}: {identity}"
                latest[identity[:2]] = record["seq"]
        for identity in stored.keys() - came:
            yield f"not delivered to the {sink}: {identity}"
