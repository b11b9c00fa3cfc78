"""Noticing MQTT messages that never arrived, across restarts too."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from damstream import clock
from damstream.errors import InputError
from damstream.intake.rejections import Reason, reject
from damstream.intake.translator import FrameCount
from damstream.types.listing import listing
from damstream.types.records import Rejection
from damstream.writers.atomic import write_whole

log = logging.getLogger(__name__)

_WARN_FOR = clock.DAY  # long enough for a daily look at the page
_REMEMBER_TOPICS = 35  # days; a monthly instrument's topic stays, and that of a single trial goes
_MOST_TOPICS = 1000


class _GapState(msgspec.Struct):
    had_session: bool = False
    qos0_topics: dict[str, int] = {}  # those whose latest message came at QoS 0, with its day since 1970
    counters: dict[str, int] = {}  # the latest frame counter of each LoRaWAN device
    gap: str = ""  # the latest, as told to a person
    gap_at: int = clock.NEVER
    gap_reported: bool = True


class GapDetector:
    """Finds lost sessions and missed uplinks. Call `save` after acting on what any other method returns."""

    def __init__(self, path: Path, sites: Sequence[str]) -> None:
        self._path, self._sites = path, sites
        try:
            self._saved = path.read_bytes() if path.exists() else b"{}"
            self._state = msgspec.json.decode(self._saved, type=_GapState)
        except (OSError, msgspec.DecodeError) as error:
            raise InputError(f"{path} cannot be read ({error}); delete it, at the cost of one gap unnoticed") from error
        self._unsaved: str | None = None

    @property
    def warnings(self) -> list[str]:
        recent = clock.wall() - self._state.gap_at < _WARN_FOR
        return [text for text in (recent and self._state.gap, self._unsaved) if text]

    def connected(self, session_present: bool) -> bool:
        """Note a connection, and say whether anything published before it may not have reached us."""
        state, now = self._state, clock.wall()
        oldest = now // clock.DAY - _REMEMBER_TOPICS
        state.qos0_topics = {topic: day for topic, day in state.qos0_topics.items() if day >= oldest}
        cause = None
        if state.had_session and not session_present:
            cause = "the broker has not kept our session; make its sessions persistent"
        elif state.qos0_topics:
            cause = f"a broker does not keep messages at QoS 0, as on {listing(state.qos0_topics, 3)}; publish at QoS 1"
        if cause:
            when = clock.rfc3339(now - now % clock.SECOND)
            state.gap = f"Readings sent by MQTT while we were not connected, until {when}, may be lost: {cause}"
            state.gap_at, state.gap_reported = now, False
            log.warning("%s", state.gap)
        state.had_session = True
        return bool(cause) or not session_present

    def unreported(self, source: str) -> list[Rejection]:
        """A record of the latest gap for each site, until `reported` is called."""
        sites = () if self._state.gap_reported else self._sites
        return [reject(site, Reason.INPUT_GAP, source, "", self._state.gap) for site in sites]

    def reported(self) -> None:
        self._state.gap_reported = True

    def note_qos(self, topic: str, qos: int, received: int) -> None:
        topics = self._state.qos0_topics
        if qos:
            topics.pop(topic, None)
        elif topic in topics or len(topics) < _MOST_TOPICS:
            if not topics:
                log.warning("MQTT messages on %r come at QoS 0, so those sent during a restart are lost", topic)
            topics[topic] = received // clock.DAY

    def missed_uplinks(self, frames: Iterable[FrameCount], source: str) -> list[Rejection]:
        """A rejection for each jump in a device's frame counter.

        A counter that falls back is no gap: the device has joined again, or the broker repeats itself.
        """
        missed = []
        for site, device, counter in frames:
            last = self._state.counters.get(device.lower(), counter)
            self._state.counters[device.lower()] = counter
            if counter > last + 1:
                why = (
                    f"{counter - last - 1:,} of the uplinks of the device {device!r} did not arrive, by radio or by "
                    f"MQTT: its frame counter went from {last} to {counter}"
                )
                missed.append(reject(site, Reason.MISSED_UPLINKS, source, "", why))
        return missed

    @property
    def changed(self) -> bool:
        return msgspec.json.encode(self._state) != self._saved

    def save(self) -> None:
        """Write the state to its file. A failure is only a warning, so that it holds no readings up."""
        try:
            write_whole(self._path, encoded := msgspec.json.encode(self._state))
            self._saved, self._unsaved = encoded, None
        except OSError as error:
            self._unsaved = f"cannot write {self._path} ({error.strerror}), so a gap at the next restart may go unseen"
