"""The service in one process, with HTTP in and SQLite for state."""
