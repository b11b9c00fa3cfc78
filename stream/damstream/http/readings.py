"""POST /readings, for `serve` and the gateway."""

from collections.abc import Awaitable, Callable, Sequence

from aiohttp import web

from damstream.http.replies import refusal, reply
from damstream.intake.messages import Decoded
from damstream.types.records import Receipt

Take = Callable[[Sequence[bytes], Callable[[int], str]], Awaitable[Decoded]]

_MOST_WAITING = 64 << 20  # bytes of requests not yet stored; beyond it, senders are told to come back
_LISTED = 100  # rejections in a receipt


def readings_route(take: Take) -> web.RouteDef:
    """`take` gets the messages and a function that names each one's source, and returns once they are on disk."""
    waiting = 0

    async def post(request: web.Request) -> web.Response:
        nonlocal waiting
        if waiting > _MOST_WAITING:
            return refusal(503, "the service is behind with its input; try again")
        body = await request.read()
        lines = request.content_type == "application/x-ndjson"
        payloads = [line for line in body.split(b"\n") if line.strip()] if lines else [body]

        def source(index: int) -> str:
            return f"POST from {request.remote}" + (f", message {index + 1}" if lines else "")

        waiting += len(body)
        try:
            decoded = await take(payloads, source)
        finally:
            waiting -= len(body)
        readings = sum(batch.readings.size for batch in decoded.batches)
        receipt = Receipt(readings, len(decoded.rejected), decoded.rejected[:_LISTED])
        return reply(receipt, 422 if decoded.rejected and not readings else 200)

    return web.post("/readings", post)
