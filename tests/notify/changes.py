"""Alarm records for the tests of delivery."""

from damstream.types.records import AlarmChange

SITE = 'barragem "São João"'


def change(alarm, state="raised", level="warning", time="2008-09-11T00:00:00Z", **more):
    fields = {"site": SITE, "seq": 1, "point": "<P1>", "region": 2, "kind": "limit", "message": f"P1 {state}"} | more
    return AlarmChange(
        id=alarm, state=state, level=level, time=time, since=time, value=9, expected=1, model=1, **fields
    )


def storm(points, **more):
    """One scan's changes, in the worst order: clearings, warnings, every tenth point critical, and the region last."""
    changes = [change(f"old-{n}", "cleared", "critical", point=f"O{n}", **more) for n in range(5)]
    for n in range(points):
        level = "critical" if n % 10 == 9 else "warning"
        changes.append(change(f"limit-{n}", level=level, point=f"P{n}", message=f"P{n} is over its limit.", **more))
    return [*changes, change("region", level="critical", point=None, kind="region", message="A region moves.", **more)]


def received(receiver):
    return [(body["id"], body["state"]) for body in receiver.bodies if body["kind"] != "delivery"]
