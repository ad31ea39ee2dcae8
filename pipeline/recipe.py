"""The passes of each stage, computed from the options."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from graphmill.passes import PassConfig, PassSpecError, Step, find_pass
from graphmill.passes.framework.composite import expand
from graphmill.passes.framework.steps import parse_steps
from graphmill.passes.legacy.versions import highest_opsets
from graphmill.passes.opsets.versions import TARGETS
from graphmill.planning.errors import UsageError
from graphmill.planning.options import Options
from graphmill.planning.sizes import parse_dims, parse_shapes
from graphmill.runtime.relation import Chain, Relation

_PRECISIONS_OF_PASSES = {
    "place-quantizers": "int8",
    "quantize-int8-dynamic": "int8-dynamic",
    "quantize-int8-weights": "int8-weights",
    "quantize-int4-weights": "int4-weights",
}


@dataclass(frozen=True)
class Recipe:
    stages: dict[str, tuple[Step, ...]]
    """In the order in which they run."""

    @property
    def steps(self) -> list[Step]:
        return [step for stage in self.stages.values() for step in stage]

    def relation(self) -> Relation:
        """How the result of all stages stands for the source."""
        return Chain([relation for step in self.steps for relation in step.relations()])

    def advice(self) -> str:
        """What to add to the message of a result that differs from its source."""
        for step in self.steps:
            if precision := _PRECISIONS_OF_PASSES.get(step.name):
                return (
                    f"; the pass {step.name} is lossy: use --precision {precision} instead, "
                    "which has an accuracy budget"
                )
        return ""


@lru_cache(maxsize=64)
def make_recipe(options: Options, *, alone: bool = True) -> Recipe:
    """Unless the model is `alone`, the names of inputs and sizes may be meant for other models."""
    try:
        recipe = _make_recipe(options, alone)
    except PassSpecError as error:
        raise UsageError(str(error)) from None
    if options.verify:
        _refuse_late_cut(recipe.steps)
    return recipe


def precision_steps(
    options: Options, *, quantized: bool = False, returned: Sequence[str] = ()
) -> list[Step]:
    """The low-precision stage. It follows the recipe, and is repeated if it misses its budget.

    `quantized` says that the model is so already, and `returned` names layers that stay float.
    """
    given: dict[str, object] = {"exclude": (*options.keep_float, *returned)}
    given |= {"form": options.form, "symmetric": options.symmetric}
    if quantized:
        name = "low-precision"
    else:
        name = (
            "convert-fp32-to-fp16"
            if options.precision == "fp16"
            else f"quantize-{options.precision}"
        )
        given["method"] = options.calibration_method
    step = Step.of(name, **{key: value for key, value in given.items() if value})
    steps = list(expand(step, _config(options)))
    if not steps:
        raise UsageError(f'the precision {options.precision} needs "{name}", which is disabled')
    return [*steps, *_runtime_steps(options), Step.of("validate"), *mapping_steps(options)]


def with_low_precision(options: Options) -> Options:
    """For an import that is quantized. The same options, if they settle the matter themselves."""
    # A precision has a stage of its own for it, and a list of passes is taken as it is.
    is_named = find_pass("low-precision") in map(find_pass, (*options.enable, *options.disable))
    if options.passes is not None or options.precision or is_named:
        return options
    return options.model_copy(update={"enable": (*options.enable, "low-precision")})


def mapping_steps(options: Options) -> list[Step]:
    """They describe the model to publish, so they run again whenever that is another."""
    return _split_mappings(make_recipe(options).steps)[1]


def _config(options: Options) -> PassConfig:
    config = PassConfig()
    config.enable(*options.enable)
    if both := [name for name in options.disable if config.is_enabled(name)]:
        raise UsageError(f'"{both[0]}" is both enabled and disabled')
    config.disable(*options.disable)
    for name in options.enable:  # Also one that is enabled, or the two would take turns for ever.
        config.disable(*find_pass(name).undoes)
    return config


def _make_recipe(options: Options, alone: bool) -> Recipe:
    config = _config(options)
    if options.passes is None:
        asked = [Step.of("common-optimizations", opset=options.opset)]
    else:
        asked = parse_steps(options.passes)
    # What is enabled but has no place in these passes runs after them.
    covered = {type(part) for step in asked for part in step.passes()}
    asked += [Step.of(name) for name in options.enable if find_pass(name) not in covered]
    steps = [part for step in asked for part in expand(step, config)]
    ledger = [Step.of("init-node-info", ledger=True)] if any(map(Step.needs_ledger, steps)) else []
    steps, mappings = _split_mappings(steps)
    return Recipe(
        {
            "validate": (Step.of("validate", shapes=False), *ledger),
            "interface": tuple(_interface_steps(options, alone)),
            "optimize": _reaching(options.opset, steps),
            "finish": (*_finishing_steps(options), *mappings),
        }
    )


def _refuse_late_cut(steps: Sequence[Step]) -> None:
    """A cut is verified against the source's tensors, which these steps make differ."""
    earlier = [
        step.name
        for step in steps
        if step.name in ("cut-graph", "low-latency2", "set-batch-size")
        or (step.name == "smart-reshape" and step.options.get("shapes"))
    ]
    if "cut-graph" in earlier[1:]:
        raise UsageError(
            f"cut-graph cannot be verified after {earlier[0]}; "
            "cut once and first, as --inputs and --outputs do, or in a second run"
        )


def _split_mappings(steps: list[Step]) -> tuple[list[Step], list[Step]]:
    """Mapping files at the end are of the result, so they follow all steps that options add."""
    end = len(steps)
    while end and steps[end - 1].name == "generate-mapping-file":
        end -= 1
    return steps[:end], steps[end:]


def _interface_steps(options: Options, alone: bool) -> Iterator[Step]:
    if options.input_shape or options.dim:
        shapes, dims = parse_shapes(options.input_shape), parse_dims(options.dim)
        yield Step.of("set-input-shapes", shapes=shapes, dims=dims, missing_ok=not alone)
    if options.inputs or options.outputs:
        yield Step.of("cut-graph", inputs=options.inputs, outputs=options.outputs)
    if options.avoid_ops:
        yield Step.of("avoid-ops", ops=options.avoid_ops, decompose=False)
    if options.batch:
        yield Step.of("set-batch-size", batch=options.batch)
    if options.keep:
        yield Step.of("keep-tensors", patterns=options.keep)


def _finishing_steps(options: Options) -> Iterator[Step]:
    if options.keep:
        yield Step.of("release-tensors")
    if options.input_shape or options.dim:  # Inference proves more of a simpler graph.
        yield Step.of("declare-output-shapes")
    yield from _runtime_steps(options)


def _runtime_steps(options: Options) -> Iterator[Step]:
    """They come last and no switch reaches them, so they hold whatever ran before."""
    if version := options.max_ir_version:
        needed = max(options.opset or 0, 21 if options.precision == "int4-weights" else 0)
        if needed > (highest := highest_opsets(version).get("", needed)):
            raise UsageError(
                f"IR version {version} ends at opset {highest}, but {needed} is needed"
            )
        yield Step.of("limit-ir-version", version=version)
    if options.avoid_ops:
        step = Step.of("avoid-ops", ops=options.avoid_ops)
        step.instance()  # A misspelt name is a usage error.
        yield step


def _reaching(opset: int | None, steps: list[Step]) -> tuple[Step, ...]:
    """The steps, between whichever of raising and lowering to this opset they do not do."""
    if opset is None:
        return tuple(steps)
    if opset not in TARGETS:
        raise UsageError(f"the opset is {opset}, but it should be {TARGETS[0]} to {TARGETS[-1]}")
    done = {
        part.type_info.name
        for step in steps
        for part in step.passes()
        if getattr(part, "opset", None) == opset and part.type_info.name not in step.disabled
    }
    first, last = (
        [] if name in done else [Step.of(name, opset=opset)]
        for name in ("raise-opset", "lower-opset")
    )
    return (*first, *steps, *last)
