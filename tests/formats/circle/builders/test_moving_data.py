"""The operators that only move data give exactly what LiteRT gives."""

import numpy as np
import pytest
from circle_files import Op, Subgraph, T, check_model, check_operator, imported, model_file
from circle_reading import table as schema_table

X = (2, 3, 4)
VERSIONS = {"BROADCAST_TO": 2}  # LiteRT has no version 1.


def i32(values):
    return np.array(values, np.int32)


def case(name, inputs, shapes, **options):
    """In `inputs` a tuple is the shape of data, and anything else an int32 constant."""
    return pytest.param(name, inputs, shapes, options or None, id=name)


CASES = [
    case("RESHAPE", [X, [4, -1]], [(4, 6)], new_shape=[6, 4]),
    case("RESHAPE", [X, [[4, 6]]], [(6, 4)], new_shape=[6, 4]),
    case("RESHAPE", [(1, 1)], [()], new_shape=[0]),
    case("SQUEEZE", [(1, 3, 1)], [(3,)]),
    case("SQUEEZE", [(1, 3, 1)], [(1, 3)], squeeze_dims=[-1, 2]),
    case("EXPAND_DIMS", [X, -1], [(2, 3, 4, 1)]),
    case("EXPAND_DIMS", [X, [1]], [(2, 1, 3, 4)]),
    case("TRANSPOSE", [X, [-1, 0, 1]], [(4, 2, 3)]),
    case("BROADCAST_TO", [(3, 1), [2, 3, 4]], [X]),
    case("TILE", [X, [2, 1, 3]], [(4, 3, 12)]),
    case("REVERSE_V2", [X, [-1]], [X]),
    case("REVERSE_V2", [X, [0, 1]], [X]),
    case("CONCATENATION", [X, (2, 1, 4), X], [(2, 7, 4)], axis=-2),
    case("PACK", [X, X], [(2, 3, 4, 2)], values_count=2, axis=-1),
    case("PACK", [(), ()], [(2,)], values_count=2),
    case("UNPACK", [X], [(2, 4)] * 3, num=3, axis=-2),
    case("UNPACK", [(1, 3)], [(3,)], num=1),
    case("SPLIT", [-1, X], [(2, 3, 2)] * 2, num_splits=2),
    case("SPLIT_V", [X, [1, -1], 2], [(2, 3, 1), (2, 3, 3)], num_splits=2),
    case("SLICE", [X, [1, 1, 1], [1, -1, 2]], [(1, 2, 2)]),
    case("STRIDED_SLICE", [X, [1], [2], [1]], [(1, 3, 4)]),
    case("PAD", [X, [[0, 1], [2, 0], [1, 3]]], [(3, 5, 8)]),
    case("MIRROR_PAD", [X, [[0, 1], [2, 0], [1, 3]]], [(3, 5, 8)], mode=0),
    case("MIRROR_PAD", [X, [[0, 0], [3, 0], [1, 4]]], [(2, 6, 9)], mode=1),
    case("GATHER", [X, [[3, 0], [1, 1]]], [(2, 3, 2, 2)], axis=-1),
    case("GATHER", [X, 1], [(2, 4)], axis=1),
    case("GATHER", [X, [[2], [0]]], [(2, 1, 4)], axis=1, batch_dims=1),
    case("GATHER", [X, [[2], [0]]], [(2, 1, 4)], axis=1, batch_dims=-1),
    case("GATHER", [X, [[[3, 1]], [[0, 2]]]], [(2, 3, 1, 2)], axis=2, batch_dims=1),
    case("GATHER", [X, [3, 1]], [(2, 3)], axis=2, batch_dims=1),
    case("GATHER_ND", [X, [[1, 2], [0, 1], [1, 0]]], [(3, 4)]),
    case("EMBEDDING_LOOKUP", [[1, 1, 0], X], [(3, 3, 4)]),
    case("FILL", [[2, 3], ()], [(2, 3)]),
]
KINDS = {
    "float32": {},
    "int8": {"scale": 0.1, "zero_point": -7},
    "int16": {"scale": 0.1},
}


@pytest.mark.parametrize("dtype", KINDS)
@pytest.mark.parametrize(("name", "inputs", "shapes", "options"), CASES)
def test_same_elements(name, inputs, shapes, options, dtype):
    def tensor(shape):
        return T(shape, dtype, **KINDS[dtype])

    inputs = [tensor(item) if isinstance(item, tuple) else i32(item) for item in inputs]
    check_operator(
        name,
        inputs,
        [*map(tensor, shapes)],
        options,
        version=VERSIONS.get(name, 1),
        steps=0,
        rtol=0,
        atol=0,
    )


def test_integers_are_copied_whatever_their_scales():
    x, y = T(X, "int8", scale=0.1), T((24,), "int8", scale=0.7, zero_point=9)
    check_operator("RESHAPE", [x, i32([-1])], y, steps=0)


def test_zero_is_a_size():
    check_operator(
        "RESHAPE", [T((3, 0)), i32([0, 5])], T((0, 5)), expected=lambda x: x.reshape(0, 5)
    )


@pytest.mark.parametrize(
    ("name", "values", "shape"),
    [
        ("RESHAPE", [[-1, 2]], (12, 2)),
        ("TILE", [[1, 2, 1]], (2, 6, 4)),
        ("BROADCAST_TO", [[2, 2, 3, 4]], (2, 2, 3, 4)),
        ("SLICE", [[1, 1, 1], [1, -1, 2]], (1, 2, 2)),
        ("PAD", [[[0, 1], [2, 0], [1, 3]]], (3, 5, 8)),
        ("GATHER", [[1, 0, 1]], (3, 3, 4)),
        ("GATHER_ND", [[[1, 2]]], (1, 4)),
    ],
)
def test_computed_operands(name, values, shape):
    inputs = [T(X), *(T(np.shape(value), "int32") for value in values)]
    feeds = [np.arange(24).reshape(X), *values]
    check_operator(name, inputs, T(shape), feeds=feeds, version=VERSIONS.get(name, 1))


@pytest.mark.parametrize(
    ("name", "operands", "outputs", "options"),
    [
        ("SPLIT_V", [[-1, 1], 0], 2, {"num_splits": 2}),
        ("MIRROR_PAD", [[[2, 3], [0, 0]]], 1, {"mode": 1}),
        ("SLICE", [[2, 0], [-1, 3]], 1, None),
        ("REVERSE_V2", [[0]], 1, None),
        ("ZEROS_LIKE", [], 1, None),
    ],
)
def test_dynamic_sizes(name, operands, outputs, options):
    x, *results = (T((1, 3), signature=(None, 3)) for _ in range(1 + outputs))
    feeds = [np.arange(15).reshape(5, 3)]
    check_operator(name, [x, *map(i32, operands)], results, options, feeds=feeds)


@pytest.mark.parametrize(("batch", "time"), [(0, 1), (1, 0), (2, 1), (0, 2)])
def test_reverse_sequence_on_any_axes(batch, time):
    x, options = T((3, 3, 3)), {"batch_dim": batch, "seq_dim": time}
    check_operator("REVERSE_SEQUENCE", [x, i32([2, 0, 3])], T(x.shape), options)


def test_concatenation_rescales():
    a, b = (T((2, 3), "uint8", scale=scale, zero_point=100) for scale in (0.1, 0.03))
    check_operator("CONCATENATION", [a, b], T((4, 3), "uint8", scale=0.2, zero_point=128))


def test_concatenation_with_an_activation():
    check_operator(
        "CONCATENATION",
        [T(X), T(X)],
        T((4, 3, 4)),
        {"fused_activation_function": 1},
        circle=True,
        expected=lambda a, b: np.concatenate([a, b]).clip(0),
    )


@pytest.mark.parametrize("dtype", KINDS)
def test_padding_with_a_value(dtype):
    x, y = (T(shape, dtype, **KINDS[dtype]) for shape in [(2, 3), (3, 5)])
    value = T((1,), dtype, data=[5], **KINDS[dtype])
    check_operator("PADV2", [x, i32([[1, 0], [0, 2]]), value], y, steps=0)


@pytest.mark.parametrize("dtype", ["int8", "int4"])
@pytest.mark.parametrize("scale", [0.5, [0.5, 0.1, 2]])
def test_hybrid_embedding(dtype, scale):
    table = T((3, 4), dtype, data=np.arange(-6, 6), scale=scale)
    check_operator("EMBEDDING_LOOKUP", [T((2,), "int32"), table], T((2, 4)), feeds=[[2, 0]])


def check_rows(name, table, real, *parameters):
    """The rows are exact, and no other row is ever a float."""
    ids, y = T((2,), "int32"), T((2, *table.shape[1:]))
    inputs = [table, ids] if name == "GATHER" else [ids, table]
    main = Subgraph([Op(name, inputs, [y])], [ids], [y, *(T(p.shape, data=p) for p in parameters)])
    checks = {"feeds": [[2, 0]], "expected": lambda ids: [real[ids], *parameters]}
    check_model(main, circle=True, rtol=0, atol=0, **checks)
    values = [node.output for node in imported(model_file(main, circle=True)).nodes()]
    assert not [value for value in values if value.dtype.is_float and value.shape == table.shape]


@pytest.mark.parametrize("name", ["GATHER", "EMBEDDING_LOOKUP"])
@pytest.mark.parametrize("dtype", ["int8", "int4"])
@pytest.mark.parametrize(("axis", "count"), [(0, 1), (0, 3), (1, 2), (2, 2)])
def test_only_the_chosen_rows_are_dequantized(name, dtype, axis, count):
    data, spread = np.arange(-6, 6).reshape(3, 2, 2), (-1, *[1] * (2 - axis))
    scale, zero = np.float32([0.3, 0.1, 2][:count]), np.array([1, 0, -2][:count])
    table = T(data.shape, dtype, data=data, scale=scale, zero_point=zero, axis=axis)
    check_rows(name, table, np.float32(data - zero.reshape(spread)) * scale.reshape(spread))


def test_rows_that_are_quantized_in_blocks():
    data, scales = np.arange(-6, 6).reshape(3, 4), np.float32([[1, 2], [3, 4], [0.5, 0.1]])
    details = schema_table("BlockwiseQuantization", scales=3, zeroPoints=-1, blockSize=2)
    quantization = schema_table("QuantizationParameters", detailsType=3, details=details)
    table = T(data.shape, "int4", data=data, fields={"quantization": quantization})
    check_rows("EMBEDDING_LOOKUP", table, np.float32(data) * scales.repeat(2, 1), scales)


def test_a_scalar_has_nothing_to_pad():
    check_operator("PAD", [T(()), np.zeros((0, 2), np.int32)], T(()))


def test_gather_unpacks_four_bits():
    table = T((3, 4), "int4", data=np.arange(-6, 6), scale=0.5)
    y = T((2, 4), "int8", scale=0.5)
    check_operator("GATHER", [table, T((2,), "int32")], y, feeds=[[2, 0]], steps=0)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_shape_is_that_of_the_run(dtype):
    x = T((1, 3), "int8", scale=0.1, signature=(None, 3))
    options = {"out_type": 2 if dtype == "int32" else 4}
    [shape] = check_operator("SHAPE", x, T((2,), dtype), options, feeds=[np.zeros((5, 3))])
    assert shape.tolist() == [5, 3]


def test_rank():
    assert check_operator("RANK", T(X), T((), "int32")) == [3]


@pytest.mark.parametrize(
    ("dtype", "feeds"),
    [
        ("int32", [9, 0, -4]),
        ("float32", [0, 1, 0.4]),
        ("float32", [0, 0.3, 0.1]),
        ("float32", [1, 0, -0.4]),
    ],
)
def test_range(dtype, feeds):
    check_operator("RANGE", [T((), dtype) for _ in feeds], T((3,), dtype), feeds=feeds)


def test_zeros_like_forgets_nan():
    check_operator("ZEROS_LIKE", T((2,)), T((2,)), feeds=[[np.nan, np.inf]])


def strided(index):
    """Begin, end, strides and masks for a NumPy index. What is masked holds a misleading 1."""
    rows, masks = [], dict.fromkeys(["begin", "end", "ellipsis", "new_axis", "shrink_axis"], 0)
    for entry, item in enumerate(index):
        if isinstance(item, slice):
            rows.append([1 if n is None else n for n in (item.start, item.stop, item.step)])
            masks["begin"] |= (item.start is None) << entry
            masks["end"] |= (item.stop is None) << entry
        else:
            kind = {None: "new_axis", ...: "ellipsis"}.get(item, "shrink_axis")
            rows.append([item, item + 1, 1] if kind == "shrink_axis" else [1, 1, 1])
            masks[kind] |= 1 << entry
    return *i32(rows).T.copy(), {f"{name}_mask": bits for name, bits in masks.items()}


@pytest.mark.parametrize("computed", [False, True])
@pytest.mark.parametrize(
    "index",
    [
        np.s_[:, 1:, :-1:2],
        np.s_[::-1, :0:-1, 2::-2],
        np.s_[-1, :, -2],
        np.s_[..., -1],
        np.s_[None, 1, ..., None, 1:3],
        np.s_[0, None, ..., 2, None],
        np.s_[:, None, 1],
        np.s_[1, 2, 3],
        np.s_[:, :],
        np.s_[:, -9::-1],
        np.s_[:, 1 : 2**31 - 1 : -1],
        np.s_[-9:9, 9:-9:-1],
    ],
    ids=str,
)
def test_strided_slice_indexes_as_numpy(index, computed):
    begin, end, strides, masks = strided(index)
    x = np.arange(24).reshape(X)
    bounds = [T(begin.shape, "int32"), T(end.shape, "int32")] if computed else [begin, end]
    feeds = [x, begin, end] if computed else [x]
    inputs, y = [T(X), *bounds, strides], T(x[index].shape)
    check_operator("STRIDED_SLICE", inputs, y, masks, feeds=feeds, expected=lambda x, *_: x[index])


@pytest.mark.parametrize(
    ("begin", "end", "stride", "options"),
    [
        (2, 3, 1, {"offset": True}),
        (-3, 3, 1, {"offset": True}),
        (-2, -3, -1, {"offset": True}),
        (4, 3, 1, {"offset": True, "begin_mask": 1}),
        (4, 0, 1, {"shrink_axis_mask": 1, "begin_mask": 1}),
    ],
)
def test_strided_slice_options(begin, end, stride, options):
    y = T(() if "shrink_axis_mask" in options else (3,))
    check_operator("STRIDED_SLICE", [T((8,)), i32([begin]), i32([end]), i32([stride])], y, options)
