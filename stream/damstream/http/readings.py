"""POST /readings, for `serve` and the gateway."""

from collections.abc import Awaitable, Callable, Sequence

from aiohttp import web

from damstream import clock
from damstream.http.credentials import allows
from damstream.http.identity import IDENTITY
from damstream.http.replies import refusal, reply
from damstream.intake.messages import Decoded, Received, Source
from damstream.intake.third_party import is_from_forwarder
from damstream.service import receipts

Take = Callable[[Sequence[bytes], Source, Received, bool, bool, str], Awaitable[Decoded]]

_MOST_WAITING = 64 << 20  # bytes of requests not yet stored; beyond it, senders are told to come back
_MOST_LINES = 250_000


def readings_route(take: Take) -> web.RouteDef:
    """`take` gets the arguments of `Decoder.decode` and their origin, and returns once the readings are on disk."""
    waiting = 0

    async def post(request: web.Request) -> web.Response:
        nonlocal waiting
        if waiting > _MOST_WAITING:
            return refusal(503, "the service is behind with its input; try again")
        body = await request.read()
        arrived = clock.wall()
        lines = request.content_type == "application/x-ndjson"
        if lines and body.count(b"\n") > _MOST_LINES:
            return refusal(413, f"the body has over {_MOST_LINES:,} lines; send it in parts")
        payloads = [line for line in body.split(b"\n") if line.strip()] if lines else [body]

        def source(index: int) -> str:
            return f"POST from {request.remote}" + (f", message {index + 1}" if lines else "")

        sender = request[IDENTITY]
        live_only, origin = not allows(sender.roles, "operate"), f"http:{sender.name}" if sender.name else "http"
        waiting += len(body)
        try:
            decoded = await take(payloads, source, lambda _: arrived, True, live_only, origin)
        finally:
            waiting -= len(body)
        receipt = receipts.receipt(decoded)
        failed = decoded.rejected and not receipt.readings and not _retries_every_error(request, body)
        return reply(receipt, 422 if failed else 200)

    return web.post("/readings", post)


def _retries_every_error(request: web.Request, body: bytes) -> bool:
    """Telegraf and The Things Stack take any status but 2xx to mean "send it again", which cannot mend a rejection.

    Telegraf holds its later readings back meanwhile.
    """
    return request.headers.get("User-Agent", "").startswith("Telegraf/") or is_from_forwarder(body)
