"""A simulated dam with planted faults, streamed through `serve`."""
