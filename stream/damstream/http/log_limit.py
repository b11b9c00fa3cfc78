"""Logging what anyone can cause, without letting a stranger fill the log."""

import logging
import math
import time

_EVERY = 60  # seconds


class LimitedLog:
    """Passes on at most one warning a minute."""

    def __init__(self, log: logging.Logger) -> None:
        self._log, self._last = log, -math.inf

    def warning(self, message: str, *arguments: object) -> None:
        if time.monotonic() - self._last > _EVERY:
            self._last = time.monotonic()
            self._log.warning(message, *arguments)
