"""Giving a channel a new id in all that a site remembers, without knowing what each part stores.

Tables are in the order of `State.channels`, so they follow by themselves. A document is found by two conventions: its
key is `KIND/ID` or `KIND/RULE/ID`, and inside it an id is in a field with one of the names below.
`tests/alarms/test_every_rule.py` fails for a rule that keeps an id anywhere else.
"""

from collections.abc import Mapping

from damstream.state import State

_ID_FIELDS = ("point", "points", "subject", "members")
_BY_RULE_AND_ID = ("alarm", "cleared")
_KEYED_BY_ID = ("plans",)  # documents that are one mapping
# The last parts of these keys are words, which a channel's id may happen to be.
_NOT_OF_A_CHANNEL = ("alarms/", "answer/", "fields/", "recalibration/", "alarm/service/", "cleared/service/")


def swaps(renames: Mapping[str, str]) -> dict[str, str]:
    """Each new id by the old, and the reverse: an unused channel that had the new id makes way by taking the old."""
    return {**renames, **{new: old for old, new in renames.items()}}


def rename(state: State, renames: Mapping[str, str]) -> None:
    """`renames` has the new ids by the old. Whatever has been made from `state` must then be made again."""
    ids = swaps(renames)
    state.rename_channels([ids.get(id, id) for id in state.channels])
    moved = {}
    for key in state.keys(""):
        if key.startswith(_NOT_OF_A_CHANNEL):
            continue
        *kind, id = key.split("/", 2 if key.partition("/")[0] in _BY_RULE_AND_ID else 1)
        new_key = "/".join([*kind, ids.get(id, id)]) if kind else key
        document = state.get(key, object)
        renamed = _renamed(document, ids)
        if key in _KEYED_BY_ID and isinstance(renamed, dict):
            renamed = {ids.get(id, id): value for id, value in renamed.items()}
        if (new_key, renamed) != (key, document):
            moved[new_key] = renamed
            state.delete(key)
    for key, document in moved.items():
        state.put(key, document)


def _renamed(value: object, ids: Mapping[str, str], is_id: bool = False) -> object:
    if isinstance(value, dict):
        return {name: _renamed(each, ids, name in _ID_FIELDS) for name, each in value.items()}
    if isinstance(value, list):
        return [_renamed(each, ids, is_id) for each in value]
    return ids.get(value, value) if is_id and isinstance(value, str) else value
