"""The protobuf scanner and the ONNX importer, compared with protobuf and ONNX's checker."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper
from round_trips import dense_model, kitchen_sink, parse, weight

from fuzzing.parsers.mutations import mutate_bytes, times
from fuzzing.parsers.protobuf import encode_oddly, mutate_message
from fuzzing.parsers.targets.imported import use
from graphmill.formats.onnx import from_proto, to_proto
from graphmill.formats.onnx.fields import text
from graphmill.formats.reading import read_source, source_data_files, source_ports
from graphmill.ir import Const, Graph, ModelError
from graphmill.ir.census import all_tensors

_DATA = np.arange(2048, dtype=np.float32).tobytes()
_SECRET = b"outside!" * 1024
_OPERATORS = sorted({schema.name for schema in onnx.defs.get_all_schemas()})
WORDS = ["weights.bin", "data/more.bin", "data", "model.onnx", "../secret.bin", "data/../.."]
WORDS += ["data/../../secret.bin", "..\\secret.bin", "location", "offset", "length", "4096"]
WORDS += ["ai.onnx", "ai.onnx.ml", "com.microsoft", "local", "value", "axis", "body", "x", "y", "N"]

# What the checker lets pass and the importer rightly refuses.
_STRICTER = re.compile(r"holds \d+ (bytes|strings), but|which is the limit|the invalid path")


def models() -> list[onnx.ModelProto]:
    """Those without external data."""
    old = parse(
        "g (float[1,400] x, float[400] w) => (float[1,400] y) { y = Add(x, w) }", 7, ir_version=3
    )
    old.graph.initializer.append(weight("w", 400))
    return [kitchen_sink(), dense_model(), _typed_fields(), _network(), _control_flow(), old]


def seeds() -> list[bytes]:
    return [model.SerializeToString() for model in [*models(), _external()]]


def _typed_fields() -> onnx.ModelProto:
    """Large tensors in each of the fields that are not `raw_data`, and packed element types."""
    model, numbers = parse("g (float x) => (float y) { y = Neg(x) }", 21, 10), np.arange(300) % 7
    for kind in [
        "FLOAT",
        "DOUBLE",
        "INT64",
        "INT32",
        "UINT64",
        "FLOAT16",
        "BOOL",
        "INT4",
        "COMPLEX64",
    ]:
        dtype = getattr(TensorProto, kind)
        values = np.resize(numbers - 3, 1100 if kind == "BOOL" else 300)
        values = values.astype(helper.tensor_dtype_to_np_dtype(dtype))
        tensor = helper.make_tensor(kind, dtype, values.shape, values)
        if kind in ("FLOAT", "INT64"):
            model.graph.node.append(helper.make_node("Constant", [], [f"{kind}_"], value=tensor))
        model.graph.initializer.append(tensor)
    return model


def _network() -> onnx.ModelProto:
    model = parse("""g (float[N,2,8,8] x, int64[N] ids) => (float[N,?] y, int64[N,1] i)
        <int64[1] zero = {0}, int64[1] one = {1}, int64[1] rest = {-1}, int64[2] two = {2, 2},
         int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}, float[4] scales = {1, 1, 2, 2}> {
        p = Pad<mode = "reflect">(x, pads)
        c = Conv<strides = [2, 2], pads = [1, 1, 1, 1], dilations = [1, 1], group = 1>(p, w)
        r = Resize<mode = "linear">(c, , scales)
        m = MaxPool<kernel_shape = [2, 2], ceil_mode = 1>(r)
        t = Transpose<perm = [0, 2, 3, 1]>(m)
        a, b = Split<axis = -1>(t, two)
        s = Shape<start = 0>(a)
        n = Slice(s, zero, one)
        shape = Concat<axis = 0>(n, rest)
        f = Reshape(b, shape)
        g = Gather<axis = 0>(f, ids)
        k = ConstantOfShape<value = float[1] {1}>(two)
        e = Einsum<equation = "ij,kl->ij">(g, k)
        tiled = Tile(e, two)
        y = ReduceMean<keepdims = 1>(tiled, one)
        v, i = TopK(e, one)
    }""")
    model.graph.initializer.append(weight("w", 4, 2, 3, 3))
    return model


def _control_flow() -> onnx.ModelProto:
    return parse("""g (float[N,2] x, int64 trips, bool go) => (float[N,2] y, float[?,N,2] all) {
        list = SequenceConstruct(x, x)
        y, all = Loop(trips, go, x) <body = b (int64 i, bool on, float[N,2] v)
            => (bool more, float[N,2] w, float[N,2] each) {
            more = Identity(on)
            each = SequenceAt(list, i)
            w = If(on) <then_branch = t () => (float[N,2] p) { p = Add(v, each) },
                else_branch = e () => (float[N,2] q) {
                    q = Scan(v) <num_scan_inputs = 1,
                        body = s (float[2] row) => (float[2] out) { out = Neg(row) }>
                }>
        }>
    }""")


def _external() -> onnx.ModelProto:
    def outside(name: str, location: str, offset: int) -> TensorProto:
        tensor = TensorProto(name=name, dims=[512], data_type=1, data_location=TensorProto.EXTERNAL)
        for key, value in (("location", location), ("offset", offset), ("length", 2048)):
            tensor.external_data.add(key=key, value=str(value))
        return tensor

    model = parse("g (float[512] x) => (float[512] y) { y = Sum(x, a, b, c, k) }")
    model.graph.initializer.extend(
        [outside("a", "weights.bin", 0), outside("b", "data/more.bin", 4096), weight("c", 512)]
    )
    constant = helper.make_node("Constant", [], ["k"], value=outside("", "./weights.bin", 2048))
    model.graph.node.insert(0, constant)
    return model


def mutate(seed: bytes, rng: Random) -> bytes:
    model, way = onnx.ModelProto.FromString(seed), rng.random()
    if way < 0.65:
        for _ in times(rng):
            mutate_message(model, rng, WORDS + rng.sample(_OPERATORS, 8))
        seed = model.SerializeToString()
    if 0.55 < way < 0.85:
        seed = encode_oddly(model, rng, rng.choice([0.02, 0.1, 0.5]))
    return mutate_bytes(seed, rng) if way > 0.8 else seed


def prepare(folder: Path) -> None:
    (folder / "in" / "data").mkdir(parents=True)
    (folder / "in" / "weights.bin").write_bytes(_DATA)
    (folder / "in" / "data" / "more.bin").write_bytes(_DATA)
    (folder / "secret.bin").write_bytes(_SECRET)


def read(content: bytes, folder: Path) -> None:
    (path := folder / "in" / "model.onnx").write_bytes(content)
    try:
        proto = onnx.ModelProto.FromString(content)
    except DecodeError:
        proto = None
    for look in source_data_files, source_ports:
        with suppress(ModelError):
            look(path)
    try:
        model = read_source(path)
    except ModelError as error:
        if proto is not None:
            _check_refusal(proto, path, str(error))
        raise
    assert proto is not None, "protobuf refuses what is accepted"
    _check_reading(model, proto, path)
    use(model, folder)


def _check_refusal(proto: onnx.ModelProto, path: Path, message: str) -> None:
    parsed = _unless_refused(lambda: from_proto(proto, path.parent))
    assert parsed is None, f"refused only as a file: {message}"
    try:
        onnx.checker.check_model(path)
    except Exception:  # It has several kinds of errors.
        return
    assert _STRICTER.search(message), f"valid for ONNX's checker: {message}"


def _check_reading(model: Graph, proto: onnx.ModelProto, path: Path) -> None:
    parsed = _unless_refused(lambda: from_proto(proto, path.parent))
    assert parsed is not None, "accepted only as a file"
    assert _content(model) == _content(parsed), "the scanner changes the model"
    assert not any(_SECRET[:64] in bytes(t.payload.view()) for t in all_tensors(model))

    # Against the message itself, since the two above share the importer.
    ours = Counter((n.op_type, *(v.name if v else "" for v in n.inputs)) for n in model.nodes())
    theirs = Counter(tuple(map(text, (n.op_type, *n.input))) for n in proto.graph.node)
    assert ours == theirs, "the nodes differ"
    constants = {value.name: value for value in model.initializers if isinstance(value, Const)}
    for tensor in proto.graph.initializer:
        is_plain = tensor.data_type != TensorProto.STRING and not tensor.data_location
        if is_plain and (constant := constants.get(tensor.name)):
            with suppress(ValueError):  # onnx refuses some that are ill-formed and unambiguous.
                wanted, got = numpy_helper.to_array(tensor), constant.array()
                assert (got.shape, got.tobytes()) == (wanted.shape, wanted.tobytes())


def _content(model: Graph) -> object:
    """The model as it is exported, apart from the habit of writing varints."""
    habit = model.header.extra.pop("varints", None)
    proto = _unless_refused(lambda: to_proto(model))
    model.header.extra |= {"varints": habit} if habit else {}
    return proto and proto.SerializeToString(deterministic=True)


def _unless_refused(action: Callable[[], Any]) -> Any:
    try:
        return action()
    except ModelError:
        return None
