"""The one exception that means "the user's input is wrong"."""


class InputError(ValueError):
    """Its message names the cause and the fix. The command line prints it and exits with status 2."""
