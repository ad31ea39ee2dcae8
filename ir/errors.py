"""The error that every layer raises for a bad model."""


class ModelError(Exception):
    """A model cannot be processed. The message is one line for the user, without a traceback."""

    def __str__(self) -> str:
        """A name in a model may hold line breaks, or a terminal's control codes."""
        return "".join(c if c.isprintable() else repr(c)[1:-1] for c in super().__str__())
