"""The pipeline on a ModelProto, in the caller's own process."""

import time
from collections.abc import Sequence
from contextlib import ExitStack

import onnx
from google.protobuf.message import EncodeError

from graphmill.formats.onnx import from_proto, to_proto
from graphmill.passes import PassContext
from graphmill.pipeline.direct import DirectRunner
from graphmill.pipeline.pool import count_cores
from graphmill.pipeline.recipe import Recipe
from graphmill.pipeline.safety_net import SafetyNet
from graphmill.pipeline.stages import check_options, settings_of
from graphmill.planning.options import Options
from graphmill.planning.results import ModelResult, Status
from graphmill.runtime.data import Sample
from graphmill.runtime.verification import Reference, Verdict, check_proto, open_proto_reference


def optimize_proto(
    model: onnx.ModelProto, options: Options, samples: Sequence[Sample] = ()
) -> tuple[onnx.ModelProto, ModelResult]:
    """Leaves `model` as it is. Raises UsageError, or ModelError where a file would be `failed`."""
    start = time.perf_counter()
    check_options(options)
    result = ModelResult(name="model", status=Status.FAILED, bytes_before=_size(model))
    # Nothing is spilled, since the result has to be in memory anyway.
    runner = DirectRunner(lambda: from_proto(model), PassContext(model_name=result.name))
    settings = settings_of(options, count_cores())
    optimized = model
    reference: Reference | None = None

    def examine(recipe: Recipe) -> Verdict | None:
        nonlocal optimized, reference
        optimized = runner.export(to_proto)
        if not options.verify:
            return None
        reference = reference or open_proto_reference(
            model, settings, samples, recipe.relation(), stack
        )
        return check_proto(reference, optimized)

    with ExitStack() as stack:
        SafetyNet(runner, examine).build(options, result)
    result.bytes_after, result.seconds = _size(optimized), time.perf_counter() - start
    return optimized, result


def _size(model: onnx.ModelProto) -> int | None:
    try:
        return model.ByteSize()
    except (EncodeError, ValueError):  # Protobuf does not measure past 2 GiB.
        return None
