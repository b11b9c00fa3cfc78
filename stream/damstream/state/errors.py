"""The one exception for stored state that cannot be used."""

from collections.abc import Iterator
from contextlib import contextmanager

from damstream.errors import Unreachable

REBUILD = "run `damstream rebuild`, or restore the site from a backup"


class DamagedState(Exception):
    """The store answered, but what it holds of one site cannot be used. Trying again will not help.

    It is no `InputError`, so that it is never taken for a fault of the reading or command that came upon it.
    """

    def __init__(self, site: str, reason: str, fix: str = REBUILD) -> None:
        super().__init__(site, reason, fix)
        self.site, self.reason, self.fix = site, reason, fix

    def __str__(self) -> str:
        return f"the stored state of {self.site or 'a site'} cannot be used: {self.reason}; {self.fix}"


@contextmanager
def decoding(site: str, what: str, fix: str = REBUILD) -> Iterator[None]:
    """Raise `DamagedState` for a failure to decode `what`. Wrong bytes can trip any exception in a decoder."""
    try:
        yield
    except (DamagedState, Unreachable, MemoryError):
        raise
    except Exception as error:
        raise DamagedState(site, f"{what} cannot be read ({type(error).__name__}: {error})", fix) from error
