"""How fast and how small the service is. `python -m benchmarks.speed --help` lists the sections."""
