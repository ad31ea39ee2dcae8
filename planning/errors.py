"""The error for a request that cannot be carried out at all."""


class UsageError(Exception):
    """The arguments are wrong. The message is one line for the user; the exit status is 2."""
