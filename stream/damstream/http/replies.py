"""JSON replies."""

import msgspec
from aiohttp import web


def reply(body: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), status=status, content_type="application/json")


def refusal(status: int, message: str) -> web.Response:
    return reply({"ok": False, "message": message}, status)
