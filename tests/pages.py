"""The examples in the manual's pages."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


def commands(page, replacements=None):
    """The arguments of each `damstream` command in a page. The keys of `replacements` are regular expressions."""
    text = "".join(blocks(page, "sh"))
    for example, actual in (replacements or {}).items():
        text = re.sub(example, actual, text)
    return [shlex.split(line, comments=True)[1:] for line in text.splitlines() if line.startswith("damstream ")]
