"""Delivery to people by e-mail, SMS and chat, through Apprise."""

import logging
import re
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from urllib.parse import unquote

import apprise
import msgspec
from msgspec import Raw

from damstream import clock
from damstream.backoff import Backoff
from damstream.errors import InputError
from damstream.notify import digest
from damstream.notify.backlog import urgency
from damstream.notify.batcher import Batcher
from damstream.notify.digest import News, Told
from damstream.notify.outbox import PAGE
from damstream.notify.sink import Sink, Undelivered
from damstream.types.records import AlarmChange, Level

LINGER = 1.0  # seconds for which a message waits for other sites' news
FIRST_GAP = 2.0  # seconds between messages. It doubles while they keep coming, up to these:
_LONGEST_CRITICAL_GAP, _LONGEST_GAP = 60.0, 300.0
_TIMEOUT = 30  # seconds
# Apprise gives the cause only in a debug message, which may quote anything. So we say it in our own words.
_CAUSES = {
    r"\(53[045], ": "the server refused the user or password, or wants one",
    "CERTIFICATE_VERIFY_FAILED": "the server's certificate is not trusted",
    "WRONG_VERSION_NUMBER|STARTTLS extension not supported": "the server does not speak that form of TLS",
    "Connection refused": "nothing listens at that address and port",
    "Name or service not known|failure in name resolution": "the server's name cannot be looked up",
    "timed out": "the server does not answer",
}


class _Spacing:
    """Gaps between messages, which grow in a storm and are short again after a quiet spell."""

    def __init__(self, longest: float) -> None:
        self._gaps, self.free_at = Backoff(FIRST_GAP, longest), 0.0

    def sent(self) -> None:
        now = time.monotonic()
        if now > self.free_at + self._gaps.longest:
            self._gaps.succeeded()
        self.free_at = now + self._gaps.failed()


class Messenger:
    """One Apprise URL. All sites share it, so that a storm at many dams is still one message."""

    def __init__(self, url: str) -> None:
        for library in ("apprise", "urllib3"):  # their messages quote parts of the URL
            logging.getLogger(library).propagate = False
        logging.getLogger("apprise").setLevel(logging.DEBUG)  # for `_reason`, whatever --log-level is
        asset = apprise.AppriseAsset(
            app_id="damstream", app_desc="damstream", app_url="", image_url_mask="", image_url_logo=""
        )
        asset.http_redirects = False  # a redirected POST becomes a GET, which succeeds and delivers nothing
        with apprise.LogCapture(level=logging.WARNING) as captured:
            service = apprise.Apprise.instantiate(url, asset)
            complaints = captured.getvalue()
        if service is None:
            raise InputError(
                "--notify needs a URL that Apprise knows, with all that its service requires, such as "
                "mailtos://USER:PASSWORD@mail.example.org?from=dam@example.org&to=duty@example.org"
            )
        _check_recipients(url, complaints)
        service.overflow_mode = apprise.OverflowMode.TRUNCATE  # escaping can lengthen a message that was cut to fit
        service.optional = False  # or a failure would count as a success
        self._service, self._apprise = service, apprise.Apprise(service, asset, log_level=logging.DEBUG)
        self._secrets = set(re.findall(r"\w{3,}", f"{url} {unquote(url)}".lower()))
        self._pressing, self._other = _Spacing(_LONGEST_CRITICAL_GAP), _Spacing(_LONGEST_GAP)
        self._failing = False
        self.batcher = Batcher(self.send, LINGER)
        # Apprise does not say which recipient failed, so each retry reaches the others again.
        self.several_recipients = len(service) > 1 or any(getattr(service, copy, None) for copy in ("cc", "bcc"))

    def delay(self, most_urgent: AlarmChange) -> float:
        return (self._pressing if urgency(most_urgent).pressing else self._other).free_at - time.monotonic()

    async def send(self, news: list[News]) -> None:
        news = digest.most_urgent_first(news)
        failure = await self._notify(digest.headline(news), partial(digest.body, news), news[0])
        if failure and self._failing and not self.several_recipients:
            # It may be refusing the text, which would block all later news too, as that joins the same message.
            summary = f"{digest.counts(news)}. The details could not be sent: see the page."
            failure = await self._notify("damstream", partial(digest.cut, summary), news[0])
        self._failing = bool(failure)
        if not failure or self.several_recipients:
            self._other.sent()
            if urgency(news[0].change).pressing:
                self._pressing.sent()
        if failure:
            raise Undelivered(failure)

    async def _notify(self, headline: str, body: Callable[[int], str], first: News) -> str | None:
        """`body` gives a text of at most so many bytes. Gives the reason if the message is not taken."""
        service = self._service
        room = service.body_maxlen - service.overflow_buffer
        if service.title_maxlen > 0:
            title = digest.cut(headline, min(service.title_maxlen, room // 2))
            text = body(room - len(title.encode()) if service.overflow_amalgamate_title else room)
        else:  # as in an SMS
            title, line = "", digest.cut(headline, room // 2) + "\n"
            text = line + body(room - len(line.encode()))
        with await self._apprise.async_notify(
            body=text, title=title, notify_type=_tone(first), body_format=apprise.NotifyFormat.TEXT, timeout=_TIMEOUT
        ) as result:
            return None if result else f"{service.service_name}: {self._reason(result)}"

    def _reason(self, result: apprise.AppriseResult) -> str:
        entries = list(result.logs())
        details = " ".join(entry.message for entry in entries if entry.message.startswith("Socket Exception"))
        if cause := next((cause for sign, cause in _CAUSES.items() if re.search(sign, details)), None):
            return cause
        warnings = (entry.message for entry in entries if entry.level not in ("DEBUG", "INFO"))
        return self._without_secrets(next(warnings, result.status.name.lower()))

    def _without_secrets(self, message: str) -> str:
        """No word that holds a part of the URL is kept."""
        words = [word for word in message.split()[:30] if word.isprintable()]
        return " ".join("***" if any(part in word.lower() for part in self._secrets) else word for word in words)


def _check_recipients(url: str, complaints: str) -> None:
    """Apprise leaves out a recipient that it cannot read, and counts a message to the others as a success."""
    if re.search(r"Dropp(ed|ing) invalid|Ignoring invalid", complaints):
        raise InputError("a --notify URL has an address, a number or a setting that is not valid; check its spelling")
    fields = re.findall(r"[?&](to|cc|bcc)=", url.lower())
    if len(set(fields)) < len(fields) or re.search(r"[,\s]\w+://", url):
        raise InputError("a --notify takes one URL, with one `to=`; give each recipient a --notify of their own")


def _tone(news: News) -> apprise.NotifyType:
    if news.event in ("standing", "brief"):
        return apprise.NotifyType.FAILURE if news.change.level == "critical" else apprise.NotifyType.WARNING
    return apprise.NotifyType.SUCCESS if news.event == "cleared" else apprise.NotifyType.INFO


class People(Sink):
    """Tells of one site's alarms at the level `lowest` or above. `key` is its route's."""

    batch = PAGE

    def __init__(self, messenger: Messenger, lowest: Level, key: str, site: str, memory: Mapping[str, Raw]) -> None:
        self._messenger, self._lowest, self._key = messenger, lowest, key
        self.longest_retry = 1800.0 if messenger.several_recipients else 30.0
        # Under the route's key, because a URL that takes another's place may be other people, who have heard nothing.
        self._told = msgspec.json.decode(memory.get(key, b"{}"), type=dict[str, Told])

    def memory(self) -> Mapping[str, object]:
        return {self._key: self._told}

    def delay(self, most_urgent: AlarmChange) -> float:
        return self._messenger.delay(most_urgent)

    async def deliver(self, changes: Sequence[AlarmChange]) -> None:
        news, updates = digest.news_of(changes, self._told, self._lowest, clock.wall())
        if news:
            await self._messenger.batcher.send(news)
        for alarm, told in updates.items():
            if told:
                self._told[alarm] = told
            else:
                self._told.pop(alarm, None)

    async def test(self, alarm: AlarmChange) -> str:
        await self._messenger.send([News("standing", alarm)])
        return "the service took the message; check that it reaches a person"
