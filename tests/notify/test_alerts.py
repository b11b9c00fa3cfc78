from damstream.notify.alerts import AlertSet
from tests.notify.changes import change


def test_the_alert_of_a_renamed_point_keeps_its_labels_so_that_it_can_be_resolved():
    alerts = AlertSet({})
    (key,) = alerts.enter([change("limit-1", point="P1")], 0)
    labels = alerts.alerts[key].labels
    alerts.enter([change("limit-1", "changed", point="PZ-101", message="PZ-101 is acknowledged.")], 0)
    assert (alerts.alerts[key].labels, alerts.alerts[key].annotations["summary"]) == (labels, "PZ-101 is acknowledged.")
