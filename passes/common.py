"""The default pipeline, and the groups of rules that it runs."""

from collections.abc import Sequence
from dataclasses import dataclass

from graphmill.passes import Composite, FixedPoint, GraphRewrite, Step, find_pass, register
from graphmill.passes.framework.registry import plugin_packages


@register
class Simplify(GraphRewrite):
    """Fold shape arithmetic, remove nodes that do nothing, and apply algebraic identities."""

    def __init__(self, once: bool = False) -> None:
        self.once = once
        self.add_rules_in("graphmill.passes.algebra", "graphmill.passes.shapes")


@register
class OperatorFusions(GraphRewrite):
    """Make activations, normalizations and attention of their written-out forms."""

    def __init__(self, once: bool = False) -> None:
        self.once = once
        self.add_rules_in("graphmill.passes.fusions", "graphmill.passes.attention")


@register
class DataMovement(GraphRewrite):
    """Merge views, Transposes, Slices, Gathers, Concats and reductions."""

    def __init__(self, once: bool = False) -> None:
        self.once = once
        self.add_rules_in("graphmill.passes.layout", "graphmill.passes.indexing")


@register
class LinearFusions(GraphRewrite):
    """Fold affine operators and padding into Conv, Gemm and MatMul."""

    def __init__(self, once: bool = False) -> None:
        self.once = once
        self.add_rules_in("graphmill.passes.linear")


@register
class PluginRules(GraphRewrite):
    """Run the rules of the installed plug-ins."""

    def __init__(self) -> None:
        self.add_rules_in(*plugin_packages())


@register
class LateRules(GraphRewrite):
    """Run the rules that would hide patterns from the others, such as the merging of siblings."""

    def __init__(self, once: bool = False) -> None:
        self.once = once
        self.add_rules_in("graphmill.passes", *plugin_packages(), late=True)
        # The other rules on Q and DQ change which kernels onnxruntime fuses.
        self.add_matcher(find_pass("eliminate-dq-q"))


@register
class Decompositions(GraphRewrite):
    """Write out the operators whose `decompose` rules are enabled."""

    def __init__(self) -> None:
        self.add_rules_in("graphmill.passes.decompositions")


@register
@dataclass(kw_only=True)
class MOCTransformations(Composite):
    """The core of the default pipeline: rounds of folding, merging and rules, to a fixed point."""

    opset: int | None = None
    """Raise a model that is below this opset first, so that the rules may use it."""
    use_shapes: bool = True
    """False treats the sizes of the inputs as unknown, so that the result can be resized."""

    def steps(self) -> Sequence[Step]:
        raising = [Step.of("raise-opset", opset=self.opset)] if self.opset else []
        steps = [*_preparation(), *raising, Step.of(FixedPoint, passes=_one_round())]
        if self.use_shapes:
            return steps
        return [Step.of("use-input-sizes", on=False), *steps, Step.of("use-input-sizes")]


@register
@dataclass(kw_only=True)
class CommonOptimizations(Composite):
    """The default pipeline: every optimization that keeps the results, to a fixed point."""

    opset: int | None = None
    """Convert to this opset: up before the rules run, down after them."""

    def steps(self) -> Sequence[Step]:
        lowering = [Step.of("lower-opset", opset=self.opset)] if self.opset else []
        endgame = [
            Step.of("unroll-tensor-iterator", may_add_nodes=False),
            Step.of(LateRules, once=True),
            Step.of(Decompositions),
            *lowering,
        ]
        afresh = [Step.of("reinfer-shapes"), Step.of("fix-rt-info")]
        return [
            Step.of(MOCTransformations, opset=self.opset),
            Step.of(FixedPoint, when=endgame, passes=_one_round()),
            Step.of(FixedPoint, when=afresh, passes=[*_one_round(), *endgame]),
            Step.of("resolve-name-collisions"),
            Step.of("enumerate-nodes"),
            Step.of("validate"),
        ]


def _preparation() -> list[Step]:
    return [
        Step.of("init-node-info"),
        Step.of("fix-rt-info"),
        Step.of("inline-functions"),
        Step.of("constant-folding", mode="shape"),
        Step.of("mark-precision-sensitive-divides"),
    ]


def _one_round() -> list[Step]:
    return [
        Step.of("eliminate-dead-code"),
        Step.of("unroll-if"),
        Step.of("constant-folding"),
        Step.of("merge-equal-constants"),
        Step.of("fold-shape-values"),
        Step.of("merge-equal-nodes"),
        Step.of("trim-bodies"),
        Step.of(Simplify, once=True),
        Step.of(OperatorFusions, once=True),
        Step.of(DataMovement, once=True),
        Step.of("sink-transposes"),
        Step.of(LinearFusions, once=True),
        *([Step.of(PluginRules)] if plugin_packages() else []),
    ]
