"""Getting alarms from the outbox to people."""
