"""Limits the harm of an exception in the decoder to the message that caused it."""

import logging
from collections.abc import Mapping, Sequence

from damstream.intake.messages import Decoded, Decoder, Received, Source
from damstream.intake.rejections import LONGEST_QUOTE
from damstream.service.health import Health
from damstream.types.records import Rejection
from damstream.types.site import Site

log = logging.getLogger(__name__)


class IsolatingDecoder:
    def __init__(self, sites: Mapping[str, Site], health: Health) -> None:
        self._decoder, self._health = Decoder(sites), health
        self.recall = self._decoder.recall

    def decode(
        self,
        payloads: Sequence[bytes | None],
        now: int,
        source: Source,
        *,
        received: Received | None = None,
        together: bool = False,
        live_only: bool = False,
    ) -> Decoded:
        """As `Decoder.decode`. The messages that trip a fault are found by halving, and rejected."""

        def between(start: int, end: int) -> Decoded:
            try:
                return self._decoder.decode(
                    payloads[start:end],
                    now,
                    lambda index: source(start + index),
                    received=(lambda index: received(start + index)) if received else None,
                    together=together,
                    live_only=live_only,
                )
            except MemoryError:
                raise  # not the input's doing
            except Exception as error:
                if end - start == 1:
                    return Decoded([], [self._reject(payloads[start], source(start), error)], [0])
            half = (end - start) // 2
            return _joined(between(start, start + half), between(start + half, end), half)

        return between(0, len(payloads)) if payloads else Decoded([], [])

    def _reject(self, payload: bytes | None, source: str, error: Exception) -> Rejection:
        why = f"{type(error).__name__}: {error}"[:200]
        if "engine_fault" not in self._health.warnings:
            log.error("The decoder failed on %s", source, exc_info=error)
        # Nobody knows whose readings it held, so every site's people are told.
        self._health.warn(
            "engine_fault",
            f"The decoder failed on a message ({type(error).__name__}), so its readings were not even checked against "
            "their limits: see the rejected input. Please report this, with the traceback in the log",
        )
        message = f"The service failed on this message ({why}). Send it again once the fault is mended."
        return Rejection(
            None, "engine_fault", source, (payload or b"")[:LONGEST_QUOTE].decode(errors="replace"), message
        )


def _joined(first: Decoded, second: Decoded, payloads_in_first: int) -> Decoded:
    return Decoded(
        first.batches + [batch._replace(message=batch.message + payloads_in_first) for batch in second.batches],
        first.rejected + second.rejected,
        [*first.rejected_in, *(index + payloads_in_first for index in second.rejected_in)],
        first.unlisted + second.unlisted,
        [*first.frames, *second.frames],
    )
