"""TFLite and Circle files with sparse and quantized weights, states, calls and many operators."""

import numpy as np
from circle_files import Op, Subgraph, T, model_file, operator_file
from circle_reading import blockwise_file, csr_level, dense_level, nested, sparse


def seeds() -> list[bytes]:
    blocks = [[1, 2, 3]], np.float16([1, 2]), np.int8([0, 1])
    files = [nested("IF", 1), nested("WHILE", 1)]
    for is_circle in False, True:
        files += [_stateful_network(is_circle), blockwise_file(*blocks, is_circle=is_circle)] * 4
    for name, inputs, outputs, options in _operators():
        is_circle = name in ("INSTANCE_NORM", "RMS_NORM", "ROPE")
        files.append(operator_file(name, inputs, outputs, options, circle=is_circle))
    return files


def _stateful_network(is_circle: bool) -> bytes:
    x, q = T((1, 2, 2, 1), signature=(None, 2, 2, 1)), T((1, 2, 2, 1), "int8", scale=0.1)
    kernel, features = T((1, 1, 1, 1), "int8", data=[3], scale=1), T(q.shape, "int8", scale=0.2)
    levels = [dense_level(2), csr_level([0, 1, 2], [0, 1], "Uint8Vector"), dense_level(2)]
    weights = sparse((2, 4), [1, 2, 3, 4], levels, blocks=[1])
    real, flat, y, old, new = T(q.shape), T((1, 4)), T((1, 2)), T((1, 2)), T((1, 2))
    handle = T((), "resource")
    variable = Op("VAR_HANDLE", [], [handle], {"shared_name": "total"})
    operators = [
        Op("CALL_ONCE", [], [], {"init_subgraph_index": 1}),
        variable,
        Op("QUANTIZE", [x], [q]),
        Op("CONV_2D", [q, kernel, None], [features], {"stride_w": 1, "stride_h": 1}),
        Op("DEQUANTIZE", [features], [real]),
        Op("RESHAPE", [real, np.int32([1, 4])], [flat]),
        Op("FULLY_CONNECTED", [flat, weights, None], [y], {}),
        Op("READ_VARIABLE", [handle], [old]),
        Op("ADD", [old, y], [new], {}),
        Op("ASSIGN_VARIABLE", [handle, new], []),
    ]
    start = Subgraph([variable, Op("ASSIGN_VARIABLE", [handle, np.float32([[1, 2]])], [])], [], [])
    return model_file(
        Subgraph(operators, [x], [new]),
        start,
        circle=is_circle,
        signatures={"serve": (0, {"x": x}, {"total": new})},
        metadata={"note": b"text"},
    )


def _operators() -> list[tuple[str, list, list, dict | None]]:
    """One or more of each family of builders. Mutations turn them into their relatives."""

    def ones(*shape: int) -> np.ndarray:
        return np.ones(shape, np.float32)

    def out(*shape: int, dtype: str = "float32") -> list[T]:
        return [T(shape, dtype)]

    def state(*shape: int) -> T:
        return T(shape, variable=True)

    ints, image, matrix = np.int32, T((1, 4, 4, 4), signature=(None, 4, 4, 4)), T((2, 4))
    ids, same = T((2,), "int32"), out(1, 4, 4, 4)
    small = T(image.shape, "int8", scale=0.1, zero_point=3)
    kernel = T((1, 3, 3, 4), "int8", data=np.ones(36), scale=[1, 2, 3, 4], axis=3)
    strides = {"stride_w": 1, "stride_h": 1}
    window, pads = {**strides, "filter_width": 2, "filter_height": 2}, ints([[0, 1], [1, 0]])
    gates = [*(ones(4, 4) for _ in range(8)), *(ones(4) for _ in range(7)), None, None]
    cell = [T((2, 3, 4)), *gates, state(2, 4), state(2, 4)]
    norm = {"radius": 1, "bias": 1, "alpha": 1, "beta": 1}
    boxes = [matrix, T((2,)), ints(2), np.float32(0.5), np.float32(0)]
    return [
        ("CONV_2D", [image, ones(8, 3, 3, 4), ones(8)], out(1, 4, 4, 8), strides),
        ("DEPTHWISE_CONV_2D", [small, kernel, None], [T(image.shape, "int8", scale=1)], strides),
        ("TRANSPOSE_CONV", [ints(image.shape), ones(4, 3, 3, 4), image], same, strides),
        ("AVERAGE_POOL_2D", [image], same, window),
        ("LOCAL_RESPONSE_NORMALIZATION", [image], same, norm),
        ("RESIZE_BILINEAR", [image, ints([8, 8])], out(1, 8, 8, 4), {}),
        ("DEPTH_TO_SPACE", [image], out(1, 8, 8, 1), {"block_size": 2}),
        ("SPACE_TO_BATCH_ND", [image, ints([2, 2]), pads * 2], out(4, 3, 3, 4), None),
        ("BATCH_TO_SPACE_ND", [T((4, 2, 2, 1)), ints([2, 2]), pads], out(1, 3, 3, 1), None),
        ("INSTANCE_NORM", [image, ones(4), ones(4)], same, {"epsilon": 0.5}),
        ("RMS_NORM", [image, ones(4)], same, {"epsilon": 0.5}),
        ("ROPE", [image, ones(1, 1, 1, 4), ones(1, 1, 1, 4)], same, None),
        ("BATCH_MATMUL", [matrix, ones(2, 4)], out(2, 2), {"adjoint_rhs": True}),
        ("SOFTMAX", [matrix], out(2, 4), {"beta": 1}),
        ("MUL", [matrix, ones(4)], out(2, 4), {"fused_activation_function": 3}),
        ("LESS", [matrix, ones(4)], out(2, 4, dtype="bool"), None),
        ("SELECT", [T((2,), "bool"), matrix, ones(2, 4)], out(2, 4), None),
        ("CAST", [matrix], out(2, 4, dtype="int32"), None),
        ("FAKE_QUANT", [matrix], out(2, 4), {"min": -1, "max": 1, "num_bits": 8}),
        ("MEAN", [matrix, ints([1])], out(2), {}),
        ("ARG_MAX", [matrix, ints(1)], out(2, dtype="int32"), {"output_type": 2}),
        ("CUMSUM", [matrix, ints(1)], out(2, 4), {}),
        ("TOPK_V2", [matrix, ints(2)], out(2, 2) + out(2, 2, dtype="int32"), None),
        ("NON_MAX_SUPPRESSION_V4", boxes, out(2, dtype="int32") + out(dtype="int32"), None),
        ("CONCATENATION", [matrix, ones(1, 4)], out(3, 4), {}),
        ("PACK", [matrix, ones(2, 4)], out(2, 2, 4), {"values_count": 2}),
        ("UNPACK", [matrix], out(4) + out(4), {"num": 2}),
        ("SPLIT", [ints(1), matrix], out(2, 2) + out(2, 2), {"num_splits": 2}),
        ("SPLIT_V", [matrix, ints([1, -1]), ints(1)], out(2, 1) + out(2, 3), {"num_splits": 2}),
        ("MIRROR_PAD", [matrix, pads], out(3, 5), {}),
        ("SLICE", [matrix, ints([0, 1]), ints([1, -1])], out(1, 3), None),
        ("STRIDED_SLICE", [matrix, ints([0, 1]), ints([2, 4]), ints([1, 2])], out(2, 2), {}),
        ("TRANSPOSE", [matrix, ints([1, 0])], out(4, 2), None),
        ("RESHAPE", [matrix], out(8), {"new_shape": [-1]}),
        ("SQUEEZE", [T((1, 4))], out(4), {"squeeze_dims": [0]}),
        ("TILE", [matrix, ints([1, 2])], out(2, 8), None),
        ("REVERSE_SEQUENCE", [matrix, ids], out(2, 4), {"seq_dim": 1}),
        ("GATHER", [matrix, ids], out(2), {"axis": 1, "batch_dims": 1}),
        ("GATHER_ND", [matrix, ids], out(), None),
        ("FILL", [ints([2, 2]), np.float32(1)], out(2, 2), None),
        ("RANGE", [ints(0), ints(4), ints(1)], out(4, dtype="int32"), None),
        ("ONE_HOT", [ids, ints(3), np.float32(1), np.float32(0)], out(2, 3), {"axis": -1}),
        ("SCATTER_ND", [T((2, 1), "int32"), matrix, ints([3, 4])], out(3, 4), None),
        ("SEGMENT_SUM", [matrix, ints([0, 1])], out(2, 4), None),
        ("SPARSE_TO_DENSE", [ids, ints([4]), T((2,)), np.float32(0)], out(4), {}),
        ("MATRIX_SET_DIAG", [matrix, T((2,))], out(2, 4), None),
        ("SVDF", [matrix, ones(4, 4), ones(4, 3), ones(2), state(2, 12)], out(2, 2), {"rank": 2}),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", cell, out(2, 3, 4), {"fused_activation_function": 4}),
    ]
