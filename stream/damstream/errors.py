"""The exceptions that the command line prints as one message."""


class InputError(ValueError):
    """Its message names the cause and the fix. The command line prints it and exits with status 2."""


class Unreachable(Exception):
    """A server cannot be reached or does not answer. The command line exits with status 1."""
