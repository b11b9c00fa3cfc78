"""damstream's native form of message. Every other form is translated to it."""

from math import nan
from typing import Literal

from msgspec import Struct

from damstream.intake.rejections import Reason
from damstream.types.records import Rejection

LARGEST_MESSAGE = 8 * 2**20  # bytes
MOST_READINGS = 100_000  # in one message
DEEPEST_NESTING = 32

StatusName = Literal["dry", "not_read", "above", "below", "overflow"]
# By `Status`, and then `values.OVERFLOWING`.
STATUS_NAMES: tuple[StatusName | None, ...] = None, "dry", "not_read", None, "above", "below", "overflow"
_Good = Literal["", "good", "Good", "GOOD", "ok", "OK", 192] | None  # the last is classic OPC's


class Message(Struct, gc=False, omit_defaults=True):
    """One reading (`point`, with `value` or `status`), or several at one time (`values`)."""

    site: str
    time: str | int | float | None
    point: str = ""
    value: float = nan
    values: dict[str, float] | None = None
    status: StatusName | None = None
    history: bool = False
    calibrated: bool = False  # the names are channel ids and the values final: no rule of the site file applies
    clock_set: bool = False  # a time that looks like an unset clock's is real
    note: str | None = None  # a remark, kept with each of its readings


class PlainMessage(Message, gc=False):
    """What needs no translation. A unit or any other flag fails to parse as this, at no cost to good readings."""

    quality: _Good = None
    flag: _Good = None
    qc: _Good = None
    unit: None = None


class FaultyMessage(Message, gc=False):
    """A reading that the translator found wrong. It goes on with the others, so that its channel and time are found."""

    reason: Reason = Reason.BAD_VALUE
    written: object = None  # its value
    why: str | None = None  # in place of the usual explanation of `reason`


class GatewayRejections(Struct):
    """What a gateway rejected of one site's input. It travels with the readings, so that the site's engine hears it."""

    site: str
    gateway_rejections: list[Rejection]
