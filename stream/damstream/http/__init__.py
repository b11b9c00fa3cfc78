"""The HTTP listener and its API, which `serve`, `worker` and `gateway` share."""
