"""The error that every layer raises for a bad model."""


class ModelError(Exception):
    """A model cannot be processed. The message is one line for the user, without a traceback."""
