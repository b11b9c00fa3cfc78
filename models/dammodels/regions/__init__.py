"""Regions: points that lie together and behave alike. Start at `partition.partition`."""
