"""How long to wait before trying again."""

from dataclasses import dataclass


@dataclass
class Backoff:
    """Delays in seconds that double with each failure in a row, up to a bound.

    >>> backoff = Backoff(0.5, 3)
    >>> [backoff.failed() for _ in range(5)]
    [0.5, 1.0, 2.0, 3, 3]
    """

    first: float
    longest: float
    delay: float = 0.0  # after the latest failure; 0 after a success

    def failed(self) -> float:
        self.delay = min(2 * self.delay or self.first, self.longest)
        return self.delay

    def succeeded(self) -> None:
        self.delay = 0.0
