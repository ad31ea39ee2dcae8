"""The default pipeline, and the groups of rules that it runs."""

from collections.abc import Sequence

from graphmill.passes import Composite, FixedPoint, GraphRewrite, Step, register
from graphmill.passes.framework.registry import plugin_packages


@register
class Simplify(GraphRewrite):
    """Remove nodes that do nothing, apply algebraic identities, and merge views and Transposes."""

    def __init__(self) -> None:
        self.add_rules_in("graphmill.passes.algebra", "graphmill.passes.layout")


@register
class LinearFusions(GraphRewrite):
    """Fold affine operators and padding into Conv, Gemm and MatMul."""

    def __init__(self) -> None:
        self.add_rules_in("graphmill.passes.linear")


@register
class PluginRules(GraphRewrite):
    """Run the rules of the installed plug-ins."""

    def __init__(self) -> None:
        self.add_rules_in(*plugin_packages())


@register
class CommonOptimizations(Composite):
    """The default pipeline: every optimization that keeps the results, to a fixed point."""

    def steps(self) -> Sequence[Step]:
        one_round = [
            Step.of("eliminate-dead-code"),
            Step.of("constant-folding", mode="shape"),
            Step.of("unroll-if"),
            Step.of("constant-folding"),
            Step.of("merge-equal-constants"),
            Step.of("merge-equal-nodes"),
            Step.of("trim-bodies"),
            Step.of(Simplify),
            Step.of(LinearFusions),
            *([Step.of(PluginRules)] if plugin_packages() else []),
        ]
        return [
            Step.of("init-node-info"),
            Step.of("fix-rt-info"),
            Step.of("inline-functions"),
            Step.of(FixedPoint, passes=one_round),
            Step.of("resolve-name-collisions"),
            Step.of("enumerate-nodes"),
            Step.of("validate"),
        ]
