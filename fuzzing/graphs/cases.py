"""A model with its samples and options, and the text from which it can be replayed."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from blake3 import blake3

from fuzzing.graphs.values import Array


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    samples: list[dict[str, Array]]
    options: dict[str, Any] = field(default_factory=dict)
    """Those of `graphmill.optimize`."""
    motifs: tuple[tuple[str, str], ...] = ()
    """Each that was begun, and why it ended early if it did."""

    def digest(self) -> bytes:
        return blake3(self.model.SerializeToString()).digest(12)

    def text(self) -> str:
        lines = [f"# options: {json.dumps(self.options)}"]
        for index, node in enumerate(self.model.graph.node):  # ONNX's text leaves these out.
            for entry in node.metadata_props:
                lines.append(f"# metadata: {json.dumps([index, entry.key, entry.value])}")
        for sample in self.samples:
            arrays = {
                name: [a.dtype.name, a.shape, a.ravel().tolist()] for name, a in sample.items()
            }
            lines.append(f"# sample: {json.dumps(arrays)}")
        return "\n".join([onnx.printer.to_text(self.model), *lines, ""])

    @staticmethod
    def parse(text: str) -> Case:
        def entries(kind: str) -> list[Any]:
            return [json.loads(line) for line in re.findall(f"(?m)^# {kind}: (.*)", text)]

        samples = [
            {
                name: np.array(elements, dtype).reshape(shape)
                for name, (dtype, shape, elements) in sample.items()
            }
            for sample in entries("sample")
        ]
        model = onnx.parser.parse_model(text)
        for index, key, value in entries("metadata"):
            model.graph.node[index].metadata_props.add(key=key, value=value)
        return Case(model, samples, *entries("options"))
