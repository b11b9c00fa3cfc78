"""From the format of damstream 0.1.0."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from damstream.state import State


def migrate(state: "State") -> None:
    _update_status(state)
    _widen_waiting_readings(state)
    _give_each_alarm_rule_its_fields(state)
    _keep_watching_the_range(state)


def _update_status(state: "State") -> None:
    if status := state.get("status", dict):
        status["watermark"] = status["scored"] = status.pop("frontier")
        status["unarchived"] = True
        state.put("status", status)


def _widen_waiting_readings(state: "State") -> None:
    """Readings that wait for their loads now carry the archive's columns. Their raw values are not known."""
    kept = [("channel", "<i4"), ("time", "<i8"), ("value", "<f8"), ("flags", "<u2"), ("revision", "<u2")]
    old = np.dtype([kept[0], ("slot", "<u2"), *kept[1:3], ("replaced", "<f8"), *kept[3:]])
    new = np.dtype([*kept, ("status", "u1"), ("raw", "<f8"), ("temperature", "<f8")])
    for key in state.keys("waiting/", "blob"):
        data = state.get_blob(key) or b""
        stored = np.frombuffer(data[8:], old)
        entries = np.zeros(len(stored), new)
        for name, _ in kept:
            entries[name] = stored[name]
        entries["status"], entries["raw"], entries["temperature"] = np.isnan(stored["value"]), np.nan, np.nan
        state.set_blob(key, data[:8] + entries.tobytes())
    state.put("fields/waiting", new.descr)


def _give_each_alarm_rule_its_fields(state: "State") -> None:
    """The tables `screening` and `departures` had the fields of all their rules side by side."""
    if (old := state.stored_rows("screening")) is not None:
        profile = "first_read read_at cadence in_history out_of_service count changes time value low high"
        heads = state.stored_rows("heads")
        assert heads is not None
        _regroup(
            state,
            "arrival_rules",
            shared=_columns(old, f"{profile} usual_change largest_change smallest_change")
            | {"latest_at": np.where(heads["count"] > 0, heads["time"], 0), "latest": heads["value"]},
            stale={"level": _level(old["silence"] == 1), "in_outage": old["silence"] == 2}
            | _columns(old, "arrived due backlog_gap upload_gap"),
            limit=_columns(old["limit"]),
            rate=_columns(old["rate"]) | _columns(old, "per_day older_time older newer_time newer"),
            wet={"level": _level(old["wet"])} | _columns(old, "dry_readings"),
            stuck={"level": _level(old["stuck"])}
            | _columns(old, "flat_since flat_readings longest_flat_readings longest_flat_time"),
            suspect={"level": _level(old["suspect"])} | _columns(old, "doubted"),
        )
        state.drop_table("screening")
    if (old := state.stored_rows("departures")) is not None:
        _regroup(
            state,
            "model_rules",
            shared=_columns(old, "time value sd spread youth shift awaits settling")
            | {"residual": old["off"], "departing": old["residual"]["readings"] > 0}
            | {"drifting": old["drift"]["level"] != 0},
            residual=_columns(old["residual"]),
            drift=_columns(old["drift"]) | _columns(old, "baseline_shift"),
            range={"level": _level(old["extrapolated"])},
        )
        state.drop_table("departures")


def _columns(rows: np.ndarray, names: str = "") -> dict[str, np.ndarray]:
    return {name: rows[name] for name in names.split() or rows.dtype.names or ()}


def _level(in_alarm: np.ndarray) -> np.ndarray:
    return in_alarm.astype(np.int8)


def _regroup(state: "State", table: str, **groups: dict[str, np.ndarray]) -> None:
    fields = [(group, [(name, column.dtype) for name, column in columns.items()]) for group, columns in groups.items()]
    rows = state.table(table, np.dtype(fields)).rows
    for group, columns in groups.items():
        for name, column in columns.items():
            rows[group][name] = column


def _keep_watching_the_range(state: "State") -> None:
    """A notice that waits to be cleared now needs an open scan."""
    status = state.get("status", dict)
    if status and state.get("alarm/range/", dict):
        state.put("alarms/scan", {"since": status["watermark"], "until": status["watermark"]})
