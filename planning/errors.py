"""The errors of planning and publishing."""


class UsageError(Exception):
    """The arguments are wrong. The message is one line for the user; the exit status is 2."""


class PublishError(Exception):
    """One model cannot be published. The message is one line, and is that model's `reason`."""
