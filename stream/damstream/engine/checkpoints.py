"""Copies of each channel's state at a few past times, so that a rewind need not begin at the first reading.

They are a cache: without them a rewind takes longer. So one that is damaged, or of another release, is passed over.
"""

from contextlib import suppress
from typing import NamedTuple

import msgspec
import numpy as np
from cramjam import DecompressionError

from damstream.alarms.ledger import Alarm
from damstream.clock import DAY, NEVER
from damstream.state import Records, State
from damstream.state.pages import pack, unpack

_RECENT = 2  # so that one is always at least a day old
_OLD = 35 * DAY  # and one this old, for a month's readings that are entered together
_READINGS = 8  # a channel, on average, between checkpoints: fewer are as quickly gone through again


class Checkpoint(NamedTuple):
    number: int
    time: int  # the watermark
    rows: Records  # see `Pipeline.snapshot`
    alarms: list[Alarm]


class _Listed(msgspec.Struct, array_like=True):
    number: int
    time: int
    model: int
    readings: int  # in the site by then


class _Stored(msgspec.Struct):
    fields: str
    rows: bytes
    alarms: list[Alarm]


class Checkpoints:
    def __init__(self, state: State, dtype: np.dtype, channels: int) -> None:
        self._state, self._dtype, self._channels = state, dtype, channels
        self._fields = f"{dtype.descr} {channels}"
        self._listed = state.get("checkpoints", list[_Listed]) or []

    @property
    def numbers(self) -> list[int]:
        """Oldest first."""
        return [each.number for each in self._listed]

    def is_due(self, watermark: int, readings: int) -> bool:
        last = self._listed[-1] if self._listed else _Listed(0, NEVER, 0, 0)
        return abs(watermark - last.time) >= DAY and abs(readings - last.readings) >= _READINGS * self._channels

    def add(self, watermark: int, model: int, readings: int, rows: Records, alarms: list[Alarm]) -> None:
        """Keep the latest few, the first under the model in use, and those on either side of `_OLD`."""
        number = max(self.numbers, default=0) + 1
        self.save(Checkpoint(number, watermark, rows, alarms))
        listed = [each for each in self._listed if each.time <= watermark] + [
            _Listed(number, watermark, model, readings)
        ]
        old = sum(watermark - each.time >= _OLD for each in listed)
        first = next(each for each in listed if each.model == model)
        kept = [*listed[-_RECENT:], first, *listed[max(old - 1, 0) : old + 1]]
        self._keep([each for each in listed if each in kept])

    def clear(self) -> None:
        self._keep([])

    def load(self, number: int) -> Checkpoint:
        time = next(each.time for each in self._listed if each.number == number)
        with suppress(ValueError, DecompressionError):
            stored = msgspec.msgpack.decode(self._state.get_blob(f"checkpoint/{number}") or b"", type=_Stored)
            if stored.fields == self._fields:
                rows = unpack(stored.rows, self._dtype).reshape(self._channels).copy()
                return Checkpoint(number, time, rows, stored.alarms)
        return Checkpoint(number, time, np.zeros(self._channels, self._dtype), [])  # in which no row is valid

    def save(self, checkpoint: Checkpoint) -> None:
        stored = _Stored(self._fields, pack(checkpoint.rows), checkpoint.alarms)
        self._state.set_blob(f"checkpoint/{checkpoint.number}", msgspec.msgpack.encode(stored))

    def _keep(self, listed: list[_Listed]) -> None:
        for key in set(self._state.keys("checkpoint/", "blob")) - {f"checkpoint/{each.number}" for each in listed}:
            self._state.set_blob(key, None)
        self._listed = listed
        self._state.put("checkpoints", listed)
