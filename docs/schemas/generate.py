"""Write the JSON Schemas in this folder from the types that the service itself uses."""

import json
from pathlib import Path

import msgspec

from damstream.intake.native import Message
from damstream.types import commands
from damstream.types.results import RESULTS

TOPICS = {"readings": Message | list[Message], "commands": commands.Command, **RESULTS}


def schema(name: str) -> str:
    # Through msgspec, which writes the NaN that stands for "no value" as null.
    body = json.loads(msgspec.json.encode(msgspec.json.schema(TOPICS[name])))
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **body}, indent=2) + "\n"


if __name__ == "__main__":
    for name in TOPICS:
        Path(__file__).with_name(f"{name}.json").write_text(schema(name))
