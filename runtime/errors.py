"""What can go wrong when a model is run. Each message is one line for the user."""

from graphmill.ir import ModelError


class RunError(ModelError):
    """onnxruntime cannot load a model, or cannot run it on a sample."""


class Overrun(RunError):
    """A model asks for more memory or time than its size allows for."""


class ProviderError(ModelError):
    """An execution provider is not installed, or does not start."""


class LibraryError(ModelError):
    """A library of custom operators does not load."""


class SampleError(ModelError):
    """A sample cannot be read, or does not fit its model."""


def one_line(text: object, limit: int = 300) -> str:
    line = " ".join(str(text).split())
    return line if len(line) <= limit else f"{line[: limit - 1]}…"
