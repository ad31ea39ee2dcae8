"""The steps at which an operator changes more than its types."""

from graphmill.passes.opsets.converters import (  # noqa: F401 - each registers its converters
    defaults,
    negatives,
    parameters,
    quantize,
    resize,
    shapes,
    softmax,
    types,
)
