"""The exceptions that the command line prints as one message."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class InputError(ValueError):
    """Its message names the cause and the fix. The command line prints it and exits with status 2."""


class NoArchive(InputError):
    """There is none at the address, as in a data folder that release 0.1.0 left."""


class Unreachable(Exception):
    """A server cannot be reached or does not answer. The command line exits with status 1."""


class StoreError(Unreachable):
    """The store or the archive failed or cannot be reached. A write may or may not have happened."""


class Fenced(StoreError):
    """Another process has claimed the partition or the site since. Nothing was written."""


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """A missing folder, a lack of permission or a full disk is for the user to mend, and so gets a message."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write to {path}: {error.strerror or error}") from error
