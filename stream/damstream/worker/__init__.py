"""The service on Kafka and Redis."""
