"""Sources of readings at the dam, and the gateway that carries them into Kafka."""
