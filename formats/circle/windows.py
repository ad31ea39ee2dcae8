"""The sliding window of a convolution or a pool, and its SAME padding."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from graphmill.formats.circle.emitter import Emitter
from graphmill.formats.circle.reading import Operator
from graphmill.formats.circle.sizes import Size, scaled, vector
from graphmill.ir import Value
from graphmill.ir.builder import Parameter

SAME, VALID = 0, 1


@dataclass(frozen=True)
class Window:
    """Each sequence has the height, then the width."""

    padding: int
    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int] = (1, 1)

    @classmethod
    def of(cls, node: Operator, kernel: Sequence[int], *, dilated: bool = False) -> Window:
        option = node.options.int
        dilations = (
            (option("dilation_h_factor"), option("dilation_w_factor")) if dilated else (1, 1)
        )
        return cls(option("padding"), kernel, (option("stride_h"), option("stride_w")), dilations)

    @property
    def extents(self) -> list[int]:
        return [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True)]

    def faults(self) -> Iterator[str]:
        if self.padding not in (SAME, VALID):
            yield f"padding is {self.padding}; it must be SAME or VALID"
        pairs = {"window": self.kernel, "stride": self.strides, "dilation": self.dilations}
        for name, (height, width) in pairs.items():
            if min(height, width) < 1:
                yield f"the {name} is {height} by {width}; both must be at least 1"

    def faults_on(self, sizes: Sequence[int | None]) -> Iterator[str]:
        """Also that a window without padding fits an image of this height and width."""
        yield from self.faults()
        for size, extent in zip(sizes, self.extents, strict=True):
            if self.padding == VALID and size is not None and size < extent:
                yield f"a window of {extent} does not fit an axis of {size} without padding"

    def total_padding(self, g: Emitter, sizes: Sequence[Size]) -> list[Size]:
        """For each axis, how far the last of ceil(size / stride) windows reaches past the end."""
        totals: list[Size] = []
        for size, extent, stride in zip(sizes, self.extents, self.strides, strict=True):
            if self.padding == VALID or extent == 1:
                totals.append(0)
            elif stride == 1:
                totals.append(extent - 1)
            elif isinstance(size, int):
                totals.append(max(extent - 1 - (size - 1) % stride, 0))
            else:
                rest = g.op.Mod(g.op.Sub(size, 1), stride)
                totals.append(g.op.Max(g.op.Sub(extent - 1, rest), 0))
        return totals

    def attributes(
        self, g: Emitter, sizes: Sequence[Size]
    ) -> tuple[dict[str, Parameter], Value | None]:
        """The operator's attributes, and the pads of an NCHW Pad ahead of it, if it needs one."""
        attributes: dict[str, Parameter] = {
            "kernel_shape": list(self.kernel),
            "strides": list(self.strides),
        }
        is_dilated = max(self.dilations) > 1
        if is_dilated:
            attributes["dilations"] = list(self.dilations)

        totals = self.total_padding(g, sizes)
        before = [scaled(g, total, over=2) for total in totals]
        after = [scaled(g, total, plus=1, over=2) for total in totals]
        known = [pad for pad in (*before, *after) if isinstance(pad, int)]
        if len(known) == 4:
            return {**attributes, "pads": known}, None
        # onnxruntime rejects auto_pad with dilation, and shifts windows with gaps between them.
        if is_dilated or any(s > k for s, k in zip(self.strides, self.kernel, strict=True)):
            return attributes, vector(g, 0, 0, *before, 0, 0, *after)
        return {**attributes, "auto_pad": "SAME_UPPER"}, None
