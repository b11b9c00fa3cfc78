from hypothesis import given
from hypothesis import strategies as st

from damstream.notify.backlog import Backlog, urgency
from tests.notify.changes import change

RECORDS = st.builds(
    lambda point, state, level: change(f"alarm-{point}", state, level, point=point),
    st.sampled_from([None, "A", "B", "C"]),
    st.sampled_from(["raised", "changed", "cleared"]),
    st.sampled_from(["warning", "critical"]),
)


@given(st.lists(RECORDS | st.sampled_from(["send", "refuse", "take back"])))
def test_each_record_goes_once_in_its_alarms_order_and_none_waits_behind_a_less_urgent_alarm(steps):
    backlog, added, sent = Backlog(), [], []
    for step in [*steps, "take back", *["send"] * len(steps)]:
        if step == "take back":
            backlog.take_back()
        elif not isinstance(step, str):
            backlog.add(len(added), step)
            added.append(step)
        elif waiting := backlog.first(len(added)):
            most_urgent = min(urgency(each.change) for each in waiting)
            assert most_urgent in [urgency(each.change) for each in waiting if each.subject == waiting[0].subject]
            if step == "refuse":
                backlog.set_aside(waiting[0], whole_alarm=True)
            else:
                assert backlog.delivered(waiting[:1]) == []
                sent.append(waiting[0].number)
    assert len(backlog) == 0
    assert sorted(sent, key=lambda n: added[n].id) == sorted(range(len(added)), key=lambda n: added[n].id)


def test_a_points_old_alarm_clears_before_its_next_is_raised():
    backlog = Backlog()
    for number, record in enumerate([change("x", point="P2"), change("a", "cleared"), change("b", level="critical")]):
        backlog.add(number, record)
    assert [record.change.id for record in backlog.first(3)] == ["a", "b", "x"]
