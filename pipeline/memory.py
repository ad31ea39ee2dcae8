"""The pipeline on a ModelProto, in the caller's own process."""

import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import onnx
from google.protobuf.message import EncodeError

from graphmill.formats.onnx import from_proto, to_proto, write_model
from graphmill.ir import Graph
from graphmill.ir.store import Store
from graphmill.passes import PassContext
from graphmill.pipeline.direct import DirectRunner
from graphmill.pipeline.pool import count_cores
from graphmill.pipeline.precision import Materials, lower_precision
from graphmill.pipeline.recipe import Recipe
from graphmill.pipeline.safety_net import SafetyNet
from graphmill.pipeline.stages import check_options, settings_of
from graphmill.planning.errors import UsageError
from graphmill.planning.options import Options
from graphmill.planning.results import ModelResult, Status
from graphmill.planning.sources import require_libraries, require_samples, samples_in
from graphmill.reports.activations import reportable_activations
from graphmill.runtime.accuracy import Metric
from graphmill.runtime.data import Sample
from graphmill.runtime.libraries import using_libraries
from graphmill.runtime.samples.calibration import spool, stored_in
from graphmill.runtime.samples.loading import read_sample
from graphmill.runtime.verification import Reference, Verdict, check_proto, open_proto_reference


def optimize_proto(
    model: onnx.ModelProto,
    options: Options,
    samples: Sequence[Sample] = (),
    *,
    calibration: Iterable[Sample] = (),
    metric: Metric | None = None,
    max_drop: float = 0,
) -> tuple[onnx.ModelProto, ModelResult]:
    """Leaves `model` as it is. Raises UsageError, or ModelError where a file would be `failed`."""
    start = time.perf_counter()
    require_libraries(options)
    check_options(options)
    require_samples(options)
    if isinstance(options.calibration, str) or isinstance(options.samples, str):
        raise UsageError("a model in memory takes no samples from a URL; use optimize")
    if options.samples and not samples:
        samples = [read_sample(path) for path in samples_in(options.samples)]
    result = ModelResult(name="model", status=Status.FAILED, bytes_before=_size(model))
    settings = settings_of(options, count_cores())
    optimized = model
    reference: Reference | None = None

    def convert(graph: Graph) -> onnx.ModelProto:
        result.activations = reportable_activations(graph)
        return to_proto(graph)

    def keep(graph: Graph, name: str = "result") -> Path:
        nonlocal optimized
        optimized = convert(graph)
        return write_model(graph, folder / name / "model.onnx")[-1]

    def examine(recipe: Recipe) -> Verdict | None:
        nonlocal optimized, reference
        if options.precision:
            runner.bookmark()
            runner.export(partial(keep, name="float"))
        else:
            optimized = runner.export(convert)
        if not options.verify:
            return None
        reference = reference or open_proto_reference(
            model, settings, samples, recipe.relation(), stack
        )
        return check_proto(reference, optimized)

    with using_libraries(options.custom_ops_library), ExitStack() as stack:
        # Only low precision needs files. Else nothing is spilled: the result is in memory anyway.
        store = None
        if options.precision:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="graphmill-")))
            store = Store(folder)
        context = PassContext(model_name=result.name, store=store)
        runner = DirectRunner(lambda: from_proto(model), context)
        SafetyNet(runner, examine).build(options, result)
        if options.precision:
            files = samples_in(Path(options.calibration)) if options.calibration else ()
            materials = Materials(
                float_model=folder / "float" / "model.onnx",
                write=keep,
                calibration=list(spool(calibration, folder)) or stored_in(files),
                inputs=[("a sample", partial(dict, sample)) for sample in samples],
                threads=settings.threads,
                metric=metric,
                max_drop=max_drop,
            )
            lower_precision(runner, options, materials, result)
    result.bytes_after, result.seconds = _size(optimized), time.perf_counter() - start
    return optimized, result


def _size(model: onnx.ModelProto) -> int | None:
    try:
        return model.ByteSize()
    except (EncodeError, ValueError):  # Protobuf does not measure past 2 GiB.
        return None
