"""Clients of a running service, over HTTP or through Kafka."""
