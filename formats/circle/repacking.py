"""A file in the form that LiteRT loads."""

import struct
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from circle_schema.v0_10 import circle

from graphmill.ir import ModelError

_CODES = circle.BuiltinOperator.BuiltinOperator
_TYPES = circle.TensorType.TensorType
_TFLITE_VERSION = 3
_TFLITE_UINT4 = 20
_TFLITE_BLOCKWISE = 2
_QUANTIZED_DIMENSION = 16
"""The place of that field in its table's list of offsets."""
_SHUFFLED_ROWS = 16
_MEDIAPIPE = b"Convolution2DTransposeBias"
_TRANSPOSE_CONV_WITH_BIAS = 3
_OUTPUT_CHANNEL_AXES = {_CODES.CONV_2D: 0, _CODES.DEPTHWISE_CONV_2D: 3}
"""In the weights of the operators whose bias LiteRT does not let be absent."""


def repack(path: Path) -> bytes:
    """Of a file that the importer accepts. Raises ModelError if TFLite cannot express it."""
    content = bytearray(path.read_bytes())
    try:
        if content[4:8] == b"CIR0":
            content = _as_tflite(content)
        _repair_bias_axes(content)
    except flatbuffers.builder.BuilderSizeError:
        raise ModelError("a Circle file over 2 GB cannot be repacked for LiteRT") from None
    except (struct.error, AttributeError, IndexError, TypeError, ValueError) as error:
        raise ModelError(f"the file cannot be repacked for LiteRT: {error}") from None
    return bytes(content)


def _unpacked(content: bytes | bytearray) -> Any:
    """With the data that lies past the flatbuffer, which packing would leave behind."""
    model = circle.Model.ModelT.InitFromPackedBuf(content, 0)
    for buffer in model.buffers or ():
        if buffer.offset > 1:
            buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
            buffer.offset = buffer.size = 0
    for subgraph in model.subgraphs:
        for operator in subgraph.operators or ():
            if (offset := operator.largeCustomOptionsOffset) > 1:
                size = operator.largeCustomOptionsSize
                operator.customOptions = np.frombuffer(content, np.uint8, size, offset)
                operator.largeCustomOptionsOffset = operator.largeCustomOptionsSize = 0
    return model


def _as_tflite(content: bytearray) -> bytearray:
    model = _unpacked(content)
    model.version = _TFLITE_VERSION
    codes = _translate_codes(model)
    for subgraph in model.subgraphs:
        subgraph.debugMetadataIndex = -1
        for tensor in subgraph.tensors or ():
            _renumber(tensor)
        for operator in subgraph.operators or ():
            if (code := codes[operator.opcodeIndex]) in _OUTPUT_CHANNEL_AXES:
                _supply_bias(model, subgraph, operator, _OUTPUT_CHANNEL_AXES[code])
            elif code == _CODES.FULLY_CONNECTED:
                _unshuffle(model, subgraph, operator)
    return _packed(model)


def without_mediapipe(content: bytes) -> bytes:
    """A repacked file with TRANSPOSE_CONV for MediaPipe's operator, which only XNNPACK has."""
    if _MEDIAPIPE not in content:
        return content
    model = _unpacked(content)
    for index, code in enumerate(model.operatorCodes):
        if code.customCode != _MEDIAPIPE:
            continue
        code.builtinCode = code.deprecatedBuiltinCode = _CODES.TRANSPOSE_CONV
        code.customCode, code.version = None, _TRANSPOSE_CONV_WITH_BIAS
        for subgraph in model.subgraphs:
            for operator in subgraph.operators or ():
                if operator.opcodeIndex == index:
                    _spell_as_transpose_conv(model, subgraph, operator)
    return bytes(_packed(model))


def _spell_as_transpose_conv(model: Any, subgraph: Any, operator: Any) -> None:
    options = circle.TransposeConvOptions.TransposeConvOptionsT()
    padding, options.strideW, options.strideH = struct.unpack("<3i", bytes(operator.customOptions))
    options.padding = padding - 1
    operator.builtinOptionsType = circle.BuiltinOptions.BuiltinOptions.TransposeConvOptions
    operator.builtinOptions, operator.customOptions = options, None
    shape = circle.Tensor.TensorT()
    shape.shape, shape.type = [4], _TYPES.INT32
    sizes = np.array(subgraph.tensors[operator.outputs[0]].shape, "<i4").view(np.uint8)
    x, weights, bias = map(int, operator.inputs)
    operator.inputs = [_add_constant(model, subgraph, shape, sizes), weights, x, bias]


def _packed(model: Any) -> bytearray:
    builder = flatbuffers.Builder(0)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytearray(builder.Output())


def _translate_codes(model: Any) -> list[int]:
    used = {op.opcodeIndex for subgraph in model.subgraphs for op in subgraph.operators or ()}
    codes = []
    for index, entry in enumerate(model.operatorCodes or ()):
        old = entry.deprecatedBuiltinCode
        codes.append(old if old < 0 else max(old, entry.builtinCode))
        if index not in used:  # LiteRT resolves these too.
            model.operatorCodes[index] = circle.OperatorCode.OperatorCodeT()
    own = {codes[index] for index in used if codes[index] < 0}
    if names := [name for name, code in vars(_CODES).items() if name.isupper() and code in own]:
        raise ModelError(f"LiteRT lacks Circle's {', '.join(sorted(names))}")
    return codes


def _renumber(tensor: Any) -> None:
    if tensor.type == _TYPES.UINT4:
        tensor.type = _TFLITE_UINT4
    blockwise = circle.QuantizationDetails.QuantizationDetails.BlockwiseQuantization
    if tensor.quantization and tensor.quantization.detailsType == blockwise:
        tensor.quantization.detailsType = _TFLITE_BLOCKWISE


def _supply_bias(model: Any, subgraph: Any, operator: Any, axis: int) -> None:
    inputs = [int(index) for index in operator.inputs]
    if len(inputs) > 2 and inputs[2] >= 0:
        return
    data, weights = (subgraph.tensors[index] for index in inputs[:2])
    bias = circle.Tensor.TensorT()
    bias.shape, width = [int(weights.shape[axis])], 4
    if data.type != _TYPES.FLOAT32:
        bias.type, width = (_TYPES.INT64, 8) if data.type == _TYPES.INT16 else (_TYPES.INT32, 4)
        bias.quantization = circle.QuantizationParameters.QuantizationParametersT()
        bias.quantization.scale = data.quantization.scale[0] * weights.quantization.scale
        bias.quantization.zeroPoint = [0] * len(bias.quantization.scale)
    zeros = np.zeros(bias.shape[0] * width, np.uint8)
    operator.inputs = [*inputs[:2], _add_constant(model, subgraph, bias, zeros)]


def _unshuffle(model: Any, subgraph: Any, operator: Any) -> None:
    formats = circle.FullyConnectedOptionsWeightsFormat.FullyConnectedOptionsWeightsFormat
    if getattr(operator.builtinOptions, "weightsFormat", None) != formats.SHUFFLED16x1FLOAT32:
        return
    inputs = [int(index) for index in operator.inputs]
    shuffled = subgraph.tensors[inputs[1]]
    if (data := model.buffers[shuffled.buffer].data) is None:
        raise ModelError("LiteRT lacks shuffled weights that are not constant")
    blocks = data.view(np.float32).reshape(-1, shuffled.shape[1], _SHUFFLED_ROWS)
    plain = circle.Tensor.TensorT()
    plain.shape = shuffled.shape
    rows = blocks.transpose(0, 2, 1).ravel().view(np.uint8)
    inputs[1] = _add_constant(model, subgraph, plain, rows)
    operator.inputs, operator.builtinOptions.weightsFormat = inputs, formats.DEFAULT


def _add_constant(model: Any, subgraph: Any, tensor: Any, data: Any) -> int:
    buffer = circle.Buffer.BufferT()
    buffer.data, tensor.buffer = data, len(model.buffers)
    model.buffers.append(buffer)
    subgraph.tensors.append(tensor)
    return len(subgraph.tensors) - 1


def _repair_bias_axes(content: bytearray) -> None:
    """Real files give a bias the axis of its weights, which LiteRT rejects.

    It is set in place, since Circle's schema would lose what only TFLite has.
    """
    model = circle.Model.Model.GetRootAs(content, 0)
    for subgraph in map(model.Subgraphs, range(model.SubgraphsLength())):
        for tensor in map(subgraph.Tensors, range(subgraph.TensorsLength())):
            parameters = tensor.Quantization()
            if parameters and tensor.ShapeLength() == 1 and parameters.QuantizedDimension():
                table = parameters._tab
                struct.pack_into("<i", content, table.Pos + table.Offset(_QUANTIZED_DIMENSION), 0)
