"""TFLite and Circle files for tests, and the comparison of their imports with LiteRT.

A tensor is a `T`, an array for a constant, or None for an absent input. Tensors are told apart by
identity, so the same `T` in two operators connects them.
"""

import tempfile
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from circle_schema.v0_10 import circle as schema

from graphmill.formats.onnx import write_model
from graphmill.ir import ModelError
from graphmill.runtime.session import open_session
from graphmill.runtime.stateful import States, Stream

_TABLES = {
    "Pool2D": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
    "Reducer": "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ANY REDUCE_ALL",
    "MaximumMinimum": "MAXIMUM MINIMUM",
    "L2Norm": "L2_NORMALIZATION",
}
_UNION = {
    name.lower(): name for name in vars(schema.BuiltinOptions.BuiltinOptions) if name[0] != "_"
}
_STORED_AS = {"int4": "int8", "uint4": "uint8", "resource": "int32"}


@dataclass(eq=False)
class T:
    """`fields` sets anything else of the schema's tensor, such as `sparsity`."""

    shape: tuple
    dtype: str = "float32"
    _: KW_ONLY
    data: object = None
    scale: object = None
    zero_point: object = None
    axis: int = 0
    signature: tuple | None = None
    variable: bool = False
    name: str | None = None
    fields: dict = field(default_factory=dict)

    @property
    def type_name(self):
        return self.dtype if isinstance(self.dtype, str) else np.dtype(self.dtype).name

    @property
    def numpy(self):
        return np.dtype(_STORED_AS.get(self.type_name, self.type_name))


@dataclass
class Op:
    """With `custom_options`, or a name that the schema lacks, it is a custom operator."""

    name: str
    inputs: list
    outputs: list
    options: dict | None = None
    _: KW_ONLY
    custom_options: bytes | None = None
    table: str | None = None
    """The options' type, as in "AddOptions", if not the operator's own."""
    version: int = 1


@dataclass
class Subgraph:
    operators: list
    inputs: list
    outputs: list
    name: str = "main"


def model_file(*subgraphs, circle=False, signatures=None, metadata=None, edit=None):
    """The bytes of a file. `edit` may change the schema's `ModelT` before it is packed.

    `signatures` maps a key to (subgraph index, {alias: input}, {alias: output}).
    """
    model = _new("Model", version=0 if circle else 3, description="test", operatorCodes=[])
    model.buffers = [_new("Buffer")]
    packed = [_subgraph(model, subgraph, circle) for subgraph in subgraphs]
    model.subgraphs = [table for table, _ in packed]
    model.signatureDefs = [
        _new(
            "SignatureDef",
            signatureKey=key,
            subgraphIndex=index,
            inputs=_aliases(inputs, packed[index][1]),
            outputs=_aliases(outputs, packed[index][1]),
        )
        for key, (index, inputs, outputs) in (signatures or {}).items()
    ]
    model.metadata = [
        _new("Metadata", name=name, buffer=_buffer(model, data))
        for name, data in (metadata or {}).items()
    ]
    if edit:
        edit(model)
    builder = flatbuffers.Builder(0)
    builder.Finish(model.Pack(builder), file_identifier=b"CIR0" if circle else b"TFL3")
    return bytes(builder.Output())


def operator_file(name, inputs, outputs, options=None, *, circle=False, edit=None, **details):
    """The bytes of a file with one operator. `details` are those of `Op`."""
    return model_file(_alone(name, inputs, outputs, options, details), circle=circle, edit=edit)


def check_operator(
    name, inputs, outputs, options=None, *, custom_options=None, table=None, version=1, **checks
):
    """`check_model` for one operator."""
    details = {"custom_options": custom_options, "table": table, "version": version}
    return check_model(_alone(name, inputs, outputs, options, details), **checks)


def check_model(
    *subgraphs,
    feeds=None,
    expected=None,
    circle=False,
    calls=1,
    xnnpack=False,
    rtol=1e-4,
    atol=1e-5,
    steps=1,
    edit=None,
):
    """Compare the import with plain LiteRT, or with `expected(*feeds)`, and return its outputs.

    `feeds` has an array for each input. The `calls` form one stream, each with new random feeds
    unless some are given. A quantized output may be off by so many `steps`.
    """
    main, rng = subgraphs[0], np.random.default_rng(0)
    stream = [
        [_random(tensor, rng) for tensor in main.inputs]
        if feeds is None
        else [np.asarray(feed, t.numpy) for feed, t in zip(feeds, main.inputs, strict=True)]
        for _ in range(calls)
    ]
    content = model_file(*subgraphs, circle=circle, edit=edit)
    got = run_imported(content, stream)
    if expected is None:
        tflite = model_file(*subgraphs, edit=edit) if circle else content
        wanted = run_litert(tflite, stream, xnnpack=xnnpack)
    else:
        wanted = [_listed(expected(*call)) for call in stream]
    for ours, theirs in zip(got, wanted, strict=True):
        for tensor, mine, right in zip(main.outputs, ours, theirs, strict=True):
            assert mine.dtype == tensor.numpy, f"{mine.dtype}, not {tensor.numpy}"
            assert mine.shape == np.shape(right), f"{mine.shape}, not {np.shape(right)}"
            if mine.dtype.kind == "f":
                np.testing.assert_allclose(mine, right, rtol=rtol, atol=atol)
            elif tensor.scale is not None:
                np.testing.assert_allclose(mine.astype(np.int64), right, rtol=0, atol=steps)
            else:
                np.testing.assert_array_equal(mine, right)
    return got[-1]


def refusal(name, inputs, outputs, options=None, **details):
    """The error with which the import of one operator ends."""
    return file_refusal(operator_file(name, inputs, outputs, options, **details))


def file_refusal(content, **arguments):
    with pytest.raises(ModelError) as caught:
        imported(content, **arguments)
    return str(caught.value)


def imported(content, **arguments):
    """The graph of a file's bytes. The arguments are those of `import_file`."""
    with tempfile.TemporaryDirectory() as folder:
        return _import_in(folder, content, arguments)


def run_imported(content, stream, **arguments):
    """For each call's list of inputs, the list of outputs in onnxruntime, states aside."""
    import onnx

    with tempfile.TemporaryDirectory() as folder:
        model = _import_in(folder, content, arguments)
        states = States(model)
        names = [port.value.name for port in model.input_ports]
        path = write_model(model, Path(folder, "model.onnx"))[-1]
        onnx.checker.check_model(path, full_check=True)
        runner = Stream(states, open_session(path).run)
        return [list(runner.run(dict(zip(names, call, strict=False))).values()) for call in stream]


def run_litert(content, stream, *, xnnpack=False):
    """The same in LiteRT."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType.AUTO if xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    lite = Interpreter(model_content=content, experimental_op_resolver_type=kernels, num_threads=1)
    inputs, results = lite.get_input_details(), []
    for detail, feed in zip(inputs, stream[0], strict=True):
        if tuple(detail["shape"]) != feed.shape:
            lite.resize_tensor_input(detail["index"], feed.shape)
    lite.allocate_tensors()
    for call in stream:
        for detail, feed in zip(inputs, call, strict=True):
            lite.set_tensor(detail["index"], feed)
        lite.invoke()
        results.append([lite.get_tensor(out["index"]) for out in lite.get_output_details()])
    return results


def _import_in(folder, content, arguments):
    from graphmill.formats.circle.importer import import_file

    path = Path(folder, "model.circle" if content[4:8] == b"CIR0" else "model.tflite")
    path.write_bytes(content)
    return import_file(path, **arguments)


def _alone(name, inputs, outputs, options, details):
    inputs, outputs = _listed(inputs), _listed(outputs)
    fed = [t for t in inputs if isinstance(t, T) and t.data is None and not t.variable]
    operator = Op(name, inputs, outputs, options, **details)
    return Subgraph([operator], list(dict.fromkeys(fed)), outputs)


def _listed(items):
    return list(items) if isinstance(items, list | tuple) else [items]


def _random(tensor, rng):
    dtype = tensor.numpy
    if dtype.kind == "f":
        return np.asarray(rng.uniform(-2, 2, tensor.shape), dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(tensor.shape) < 0.5)
    if tensor.scale is not None:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    else:
        low, high = (0 if dtype.kind == "u" else -9), 9
    return np.asarray(rng.integers(low, high, tensor.shape, endpoint=True), dtype)


def _new(kind, **fields):
    table = getattr(getattr(schema, kind), f"{kind}T")()
    known = {name.lower(): name for name in vars(table)}
    for name, value in fields.items():
        setattr(table, known[name.replace("_", "").lower()], value)
    return table


def _aliases(tensors, indices):
    return [_new("TensorMap", name=name, tensorIndex=indices[id(t)]) for name, t in tensors.items()]


def _buffer(model, data):
    model.buffers.append(_new("Buffer", data=np.frombuffer(data, np.uint8)))
    return len(model.buffers) - 1


def _subgraph(model, subgraph, circle):
    tensors, indices = [], {}

    def index(tensor):
        if tensor is None:
            return -1
        if id(tensor) not in indices:
            indices[id(tensor)] = len(tensors)
            tensors.append(_tensor(model, tensor, f"t{len(tensors)}", circle))
        return indices[id(tensor)]

    table = _new("SubGraph", name=subgraph.name, inputs=[*map(index, subgraph.inputs)])
    table.operators = [_operator(model, operator, index) for operator in subgraph.operators]
    table.outputs, table.tensors = [*map(index, subgraph.outputs)], tensors
    return table, indices


def _tensor(model, tensor, name, circle):
    if not isinstance(tensor, T):
        array = np.asarray(tensor)
        tensor = T(array.shape, array.dtype.name, data=array)
    kind = tensor.type_name.upper()
    table = _new(
        "Tensor",
        name=name if tensor.name is None else tensor.name,
        shape=list(tensor.shape),
        type=20 if kind == "UINT4" and not circle else getattr(schema.TensorType.TensorType, kind),
        isVariable=tensor.variable,
        hasRank=True,
        **tensor.fields,
    )
    if tensor.signature is not None:
        table.shapeSignature = [-1 if size is None else size for size in tensor.signature]
    if tensor.data is not None:
        table.buffer = _buffer(model, _encoded(tensor))
    if tensor.scale is not None:
        scales = np.atleast_1d(np.asarray(tensor.scale, np.float32))
        zeros = np.asarray(0 if tensor.zero_point is None else tensor.zero_point, np.int64)
        table.quantization = _new(
            "QuantizationParameters",
            scale=scales,
            zeroPoint=np.broadcast_to(zeros, scales.shape).copy(),
            quantizedDimension=tensor.axis,
        )
    return table


def _encoded(tensor):
    if isinstance(tensor.data, bytes):
        return tensor.data
    values = np.asarray(tensor.data).astype(tensor.numpy).ravel()
    if tensor.type_name in ("int4", "uint4"):
        halves = np.pad(values.view(np.uint8) & 15, (0, values.size % 2))
        values = halves[::2] | halves[1::2] << 4
    return values.tobytes()


def _operator(model, operator, index):
    codes = schema.BuiltinOperator.BuiltinOperator
    custom = operator.custom_options is not None or not hasattr(codes, operator.name)
    code = codes.CUSTOM if custom else getattr(codes, operator.name)
    model.operatorCodes.append(
        _new(
            "OperatorCode",
            deprecatedBuiltinCode=min(code, 127),
            builtinCode=code,
            customCode=operator.name if custom else None,
            version=operator.version,
        )
    )
    table = _new(
        "Operator",
        opcodeIndex=len(model.operatorCodes) - 1,
        inputs=[*map(index, operator.inputs)],
        outputs=[*map(index, operator.outputs)],
    )
    if operator.custom_options is not None:
        table.customOptions = np.frombuffer(bytes(operator.custom_options), np.uint8)
    if operator.options is not None and (kind := operator.table or _table_of(operator.name)):
        table.builtinOptionsType = getattr(schema.BuiltinOptions.BuiltinOptions, kind)
        table.builtinOptions = _new(kind, **operator.options)
    else:
        assert not operator.options, f"{operator.name} has no options"
    return table


def _table_of(name):
    shared = (table for table, names in _TABLES.items() if name in names.split())
    return _UNION.get(f"{next(shared, name).replace('_', '').lower()}options")
