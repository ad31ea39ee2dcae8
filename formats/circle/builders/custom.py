"""The custom operators that have no builder. Standard ONNX has no opaque node to keep them in."""

from __future__ import annotations

from collections.abc import Iterator

from graphmill.formats.circle.builder import BuilderBase
from graphmill.formats.circle.emitter import Emitter
from graphmill.formats.circle.reading import Operator
from graphmill.formats.circle.registry import builder

_CHIPS = {"edgetpu-custom-op": "the Edge TPU", "ethos-u": "Ethos-U"}


@builder("CUSTOM")
class UnknownCustom(BuilderBase):
    takes_handles = True

    def validate(self, node: Operator) -> Iterator[str]:
        name = node.custom_name
        register = f'register one with @builder(custom="{name}")'
        if name in _CHIPS:
            yield f"the model is compiled for {_CHIPS[name]}, so use the file from before that"
        elif name.startswith("Flex"):
            yield f"this TensorFlow operator has no builder, so convert without it or {register}"
        else:
            yield f"this custom operator has no builder, so {register}"

    def emit(self, g: Emitter, node: Operator) -> None:
        raise AssertionError("validation refuses every such operator")
