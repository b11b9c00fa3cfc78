"""What `worker` and `serve` have in common, and `serve` itself."""
