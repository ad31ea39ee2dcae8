"""Bringing a float model's weights into the operators that can be quantized."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from graphmill.passes import Composite, FixedPoint, GraphRewrite, Step, register


@register
@dataclass(kw_only=True)
class POTTransformations(Composite):
    """Prepare for quantization: fold affine operators into weights, and make MatMuls of Einsums."""

    recurrent: bool = False
    """Also write out LSTM, GRU and RNN, so that their weights feed MatMuls."""

    def steps(self) -> Sequence[Step]:
        rules = ["decompose-einsum", *["decompose-rnn"] * self.recurrent]
        folding = [Step.of("constant-folding"), Step.of("linear-fusions", once=True)]
        return [Step.of(GraphRewrite, rules=rules), Step.of(FixedPoint, passes=folding)]
