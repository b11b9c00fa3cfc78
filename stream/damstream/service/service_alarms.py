"""Alarms of the kind `service`, which tell people that a site is not being watched as it should be.

A log or a metric reaches only those who look. These take the same way to every sink as the dam's own alarms.
"""

from collections.abc import Callable

from damstream.engine import Engine, Output

CLEAR, WARNING, CRITICAL = 0, 1, 2

# The warnings of /healthz that are alarms too, with their levels.
WARNINGS = {
    "state_lost": CRITICAL,
    "archive_lost": CRITICAL,
    "input_lost": WARNING,
    "output_dropped": WARNING,
    "engine_fault": WARNING,
}
RESTARTED = "The process that gave this warning no longer runs the site. What was lost or set aside has not come back."


def alarm(subject: str, level: int, message: str, now: int) -> Callable[[Engine], Output]:
    """A call that raises, changes or clears the site's alarm on that subject."""
    return lambda engine: engine.service_alarm(subject, level, message.rstrip(".") + ".", now)
