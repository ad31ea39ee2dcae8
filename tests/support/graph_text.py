"""Graphs that differ only in their nodes, for tests that rewrite one into another."""

import numpy as np

from graphmill.testing import assert_rewrites, assert_unchanged


class Frame:
    """A signature and constants in ONNX's syntax, and the options of the assertions."""

    def __init__(self, rule, signature, constants="", **options):
        self.rule, self.options = rule, options
        self.head = f"g {signature} <{constants}>" if constants else f"g {signature}"

    def text(self, nodes):
        return f"{self.head} {{ {nodes} }}"

    def rewrites(self, before, after):
        assert_rewrites(self.rule, before=self.text(before), after=self.text(after), **self.options)

    def keeps(self, nodes, because=None):
        assert_unchanged(self.rule, self.text(nodes), because=because, **self.options)


def scalars(dtype, **numbers):
    """Declarations of scalar constants. The syntax takes a float16 as its bits."""
    if dtype == "float16":
        numbers = {name: np.float16(number).view(np.uint16) for name, number in numbers.items()}
    return ", ".join(f"{dtype} {name} = {{{number}}}" for name, number in numbers.items())


def edge_values(dtype):
    """Ordinary numbers of a type, with its limits and, for floats, NaN and the infinities."""
    numpy = np.dtype("float32" if dtype == "float" else dtype)
    if numpy.kind == "f":
        info = np.finfo(numpy)
        special = [np.nan, np.inf, -np.inf, -0.0, -5, -0.5, 0.5, 1.5]
    else:
        info = np.iinfo(numpy)
        special = [-5, -1] if info.min else []
    # The limits stand apart: beside them, no difference between ordinary numbers would show.
    return [np.array([*special, 0, 1, 2, 9], numpy), np.array([info.min, info.max], numpy)]
