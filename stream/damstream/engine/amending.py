"""A person's actions on the record: voids and notes, and the places of the other actions among the readings."""

import numpy as np

from damstream.alarms.action_log import ChannelAction, LoggedAction
from damstream.clock import FOREVER, from_datetime, rfc3339
from damstream.engine.accounting import shown
from damstream.engine.marks import CHANGED, REPLACED, VOIDED
from damstream.engine.pipeline import Pipeline
from damstream.engine.revising import next_revision
from damstream.errors import InputError
from damstream.types.commands import Note, Reinstate, Replace, Void
from damstream.types.flags import WAS_ABOVE, WAS_BELOW
from damstream.types.readings import Status

_BOUNDS = {Status.ABOVE: WAS_ABOVE, Status.BELOW: WAS_BELOW}


def amend(pipeline: Pipeline, action: Void | Reinstate | Note, now: int) -> str:
    channel, time = pipeline.alarms.channel_of(action.point), from_datetime(action.time)
    if not pipeline.archived.whole:
        raise InputError("this needs the site's archive")
    rows, reading = next_revision(pipeline.archived, channel, time), f"reading of {action.point} at {rfc3339(time)}"
    if isinstance(action, Note):
        pipeline.archived.add(rows, now, action.who, action.why)
        return f"The note is kept with the {reading}."
    if pipeline.site.channels[channel].formula is not None:
        raise InputError(f"{action.point} is worked out by its formula; void or reinstate the reading of an input")
    value, is_void = rows["value"][0], rows["status"][0] == Status.VOID
    if is_void == isinstance(action, Void):
        raise InputError(f"the {reading} is {'void already' if is_void else 'not void'}")
    if is_void:
        # A void does not say whether a reading with no value was dry. As "not read", it can be sent again.
        bound = next((status for status, flag in _BOUNDS.items() if rows["flags"][0] & flag), None)
        rows["status"] = bound or (Status.NOT_READ if np.isnan(value) else Status.MEASURED)
    else:
        rows["flags"] |= _BOUNDS.get(rows["status"][0], 0)
        rows["status"] = Status.VOID
    pipeline.archived.add(rows, now, action.who, action.why)
    head = pipeline.windows.heads[channel]
    head["held"] |= time >= head["time"]
    pipeline.marks.add(channel, time, time, CHANGED if is_void else VOIDED, now)
    if is_void:
        return f"The {reading} ({shown(value)}) counts again."
    return f"The {reading} ({shown(value)}) is void: it stays in the archive, and counts for nothing."


def log_action(pipeline: Pipeline, action: ChannelAction, now: int) -> None:
    """Note an action that has been taken. A replacement in the past belongs among the readings of its time."""
    channel, watermark = pipeline.site.index[action.point], pipeline.status.watermark
    head = pipeline.windows.heads[channel]
    after = int(
        min(head["archived_at"], watermark) if head["held"] or pipeline.marks.rows["why"][channel] else head["read_at"]
    )
    if isinstance(action, Replace) and action.since and (since := from_datetime(action.since)) <= after:
        after = watermark = since - 1
        if pipeline.archived.whole:
            pipeline.marks.add(channel, since, FOREVER, REPLACED, now)
    pipeline.alarms.action_log.add(channel, LoggedAction(after, now, watermark, action))
