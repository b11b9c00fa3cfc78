"""From the format of damstream 0.1.0."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from damstream.state import State


def migrate(state: "State") -> None:
    _rename_watermark(state)
    _describe_waiting_readings(state)


def _rename_watermark(state: "State") -> None:
    if status := state.get("status", dict):
        status["watermark"] = status.pop("frontier")
        state.put("status", status)


def _describe_waiting_readings(state: "State") -> None:
    place = [("channel", "<i4"), ("slot", "<u2"), ("time", "<i8")]
    state.put("fields/waiting", [*place, ("value", "<f8"), ("replaced", "<f8"), ("flags", "<u2"), ("revision", "<u2")])
