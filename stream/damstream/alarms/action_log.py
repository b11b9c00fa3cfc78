"""The actions that each channel has had, with their places among its readings, so that a rewind can take them again."""

from bisect import insort
from operator import attrgetter

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from damstream.state import State
from damstream.types.commands import Accept, Replace, ReturnToService, TakeOutOfService

ChannelAction = Accept | Replace | ReturnToService | TakeOutOfService


class LoggedAction(Struct):
    after: int  # it follows the channel's readings up to this time
    now: int
    watermark: int
    action: ChannelAction


class ActionLog:
    def __init__(self, state: State) -> None:
        self._state = state
        self.counts: NDArray[np.int32] = np.zeros(len(state.channels), np.int32)  # by channel
        logged = set(state.keys("actions/"))
        for channel, id in enumerate(state.channels if logged else ()):
            if f"actions/{id}" in logged:
                self.counts[channel] = len(self.of(channel))

    def of(self, channel: int) -> list[LoggedAction]:
        """In the order of their places."""
        return self._state.get(f"actions/{self._state.channels[channel]}", list[LoggedAction]) or []

    def add(self, channel: int, logged: LoggedAction) -> None:
        actions = self.of(channel)
        insort(actions, logged, key=attrgetter("after"))
        self._state.put(f"actions/{self._state.channels[channel]}", actions)
        self.counts[channel] += 1
