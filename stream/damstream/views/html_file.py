"""The HTML of the page and of the report. Each is one file, with its styles and scripts inline."""

import base64
import hashlib
from functools import cache
from html import escape
from importlib.resources import files
from typing import Literal

_SHARED = ["elements", "format", "axes", "chart", "states", "map", "traces", "tables", "alarms", "summary", "site"]
_SCRIPTS = {"page": [*_SHARED, "actions", "login", "page"], "report": [*_SHARED, "report"]}

Product = Literal["page", "report"]


def policy(product: Product) -> str:
    """The content security policy: only our own script and styles run, and no string can be turned into markup."""
    rules = [
        "default-src 'none'",
        f"script-src '{_digest(_script(product))}'",
        f"style-src '{_digest(_styles())}'",
        "img-src data:",
        "base-uri 'none'",
        "form-action 'none'",
        "require-trusted-types-for 'script'",
    ]
    return "; ".join([*rules, "connect-src 'self'"] if product == "page" else rules)


def html(product: Product, title: str, document: bytes = b"null") -> bytes:
    """`document` is JSON, for the script to read."""
    # With no "<" in it, no name or message can end the element.
    data = document.decode().replace("<", "\\u003c")
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy(product)}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)}</title>
<link rel="icon" href="data:,">
<style>{_styles()}</style>
<script type="application/json" id="document">{data}</script>
<body>
<noscript>Open this in a browser with JavaScript on, which draws its charts and tables.</noscript>
<script>{_script(product)}</script>
""".encode()


@cache
def _script(product: Product) -> str:
    return '"use strict";\n' + "\n".join(_asset(f"{name}.js") for name in _SCRIPTS[product])


@cache
def _styles() -> str:
    return "".join(_asset(f"{name}.css") for name in ("layout", "drawing", "print"))


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
