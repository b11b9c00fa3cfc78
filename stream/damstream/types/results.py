"""The kinds of result, by the name that each has as a topic, as a file of `replay` and as a frame in Python."""

from msgspec import Struct

from damstream.types import records

RESULTS: dict[str, type[Struct]] = {
    "forecasts": records.Forecast,
    "outlook": records.Outlook,
    "alarms": records.AlarmChange,
    "regions": records.Membership,
    "rejected": records.Rejection,
    "audit": records.AuditEntry,
}
