"""Connecting to Kafka and publishing on it, for workers, gateways and clients."""
