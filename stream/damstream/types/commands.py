"""What a person or a tool can tell a running site to do, and the answer."""

from datetime import datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from damstream.errors import InputError
from damstream.types.site import Site

Moment = Annotated[datetime, Meta(tz=True)]
Text = Annotated[str, Meta(min_length=1, max_length=2000)]


class _Command(Struct, kw_only=True, tag_field="action", forbid_unknown_fields=True):
    site: str
    id: Annotated[str, Meta(min_length=1, max_length=200)]  # a retry carries the same id, and is harmless


class Action(_Command, kw_only=True):
    """An operator's action. Each goes into the audit trail."""

    who: Text
    why: Text


class Acknowledge(Action, tag="acknowledge"):
    alarm: str


class Shelve(Action, tag="shelve"):
    alarm: str
    until: Moment


class TakeOutOfService(Action, tag="out_of_service"):
    point: str


class ReturnToService(Action, tag="return_to_service"):
    point: str


class Accept(Action, tag="accept"):
    """The point's departure is its new normal."""

    point: str
    since: Moment | None = None  # by default, the start of its standing alarm


class Replace(Action, tag="replace"):
    """The instrument was replaced or re-zeroed, so its readings have a new offset."""

    point: str
    since: Moment | None = None  # by default, now


class Void(Action, tag="void"):
    """Withdraw one reading. It stays in the archive, and counts for nothing."""

    point: str
    time: Moment


class Reinstate(Action, tag="reinstate"):
    """Take a void back."""

    point: str
    time: Moment


class Note(Action, tag="note"):
    """Keep `why` with one reading, as a remark."""

    point: str
    time: Moment


class Retire(Action, tag="retire"):
    """Watch the site no longer. Its alarms clear, its readings are rejected, and its record stays."""


class Recommission(Action, tag="recommission"):
    """Watch a retired site again."""


class EndHistory(_Command, tag="end_history"):
    """The past has been sent: fit on it, and list what departs from the fit."""

    after: dict[str, int] = {}  # for the host: where in its input the history ends


class Configure(_Command, tag="configure"):
    config: Site
    who: Text = "a command"
    why: Text = "no reason was given"


class Plan(_Command, tag="plan"):
    """Planned loads for the outlook, by channel. Replaces the earlier plan of each channel named."""

    loads: dict[str, list[tuple[Moment, float]]]


_AlarmAction = Acknowledge | Shelve | TakeOutOfService | ReturnToService | Accept | Replace
Command = _AlarmAction | Void | Reinstate | Note | Retire | Recommission | EndHistory | Configure | Plan


class Answer(Struct):
    id: str
    ok: bool
    message: str
    detail: dict[str, Any] = {}


_COMMAND = msgspec.json.Decoder(Command)


def read_command(payload: bytes) -> Command:
    try:
        command: Command = _COMMAND.decode(payload)
    except (ValueError, RecursionError) as error:
        raise InputError(f"this is not a command: {error}") from error
    return command
