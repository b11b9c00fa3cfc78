"""A list of names within a sentence."""

from collections.abc import Iterable


def listing(names: Iterable[str], most: int = 12) -> str:
    """
    >>> listing([]), listing(["a"]), listing(["a", "b"]), listing(["a", "b", "c", "d"], most=2)
    ('', 'a', 'a and b', 'a, b and 2 more')
    """
    parts = list(names)
    if len(parts) > most:
        parts[most:] = [f"{len(parts) - most} more"]
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else "".join(parts)
