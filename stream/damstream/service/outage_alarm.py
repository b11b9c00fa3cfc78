"""The alarm that stands at a site while the archive is down.

No engine can commit then, so it is in no site's state. It is stored under a name of its own, for the next owner to end.
"""

import msgspec

from damstream.engine import Output
from damstream.notify import own_alarms
from damstream.service.transaction import Transaction
from damstream.store import Store, Write
from damstream.types.records import AlarmChange

_NAME = "\tarchive outage"  # no site has it, since an id cannot hold a tab. Its entries are by site


def tell(store: Store, site: str, message: str) -> bool:
    """Raise the alarm, or change its message. Returns whether the site's outbox has grown."""
    if not (standing := _standing(store, site)):
        change = msgspec.structs.replace(own_alarms.outage(site, ""), message=message)
    elif standing.message != message:
        change = own_alarms.following(standing, "changed", message)
    else:
        return False
    record = msgspec.json.encode(change)
    store.commit([], {_NAME: Write({site: record}), site: Write(append={"alarms": [record]})})
    return True


def end(store: Store, site: str, transaction: Transaction) -> None:
    """Clear it, if it stands, with the first commit of the site's next owner."""
    if standing := _standing(store, site):
        message = "The archive can be written again. The readings that waited are now judged as usual."
        transaction.add(site, Output(alarms=[own_alarms.following(standing, "cleared", message)]))
        transaction.writes[_NAME] = Write(delete=[site, *transaction.writes.get(_NAME, Write()).delete])


def _standing(store: Store, site: str) -> AlarmChange | None:
    stored = store.snapshot(_NAME, ()).get(site)
    return msgspec.json.decode(stored, type=AlarmChange) if stored else None
