"""The runtime that `serve` and `worker` share: leases, the commit order, model refreshes, health and metrics."""
