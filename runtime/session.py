"""Loading and running a model in onnxruntime."""

from __future__ import annotations

import contextlib
import ctypes
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from graphmill.ir import Array, DType, Tensor
from graphmill.ir.tensor import Payload, byte_size, encode
from graphmill.runtime.data import Data, Outputs, Sample
from graphmill.runtime.errors import ProviderError, RunError, one_line
from graphmill.runtime.skeleton import read_skeleton

CPU = "CPUExecutionProvider"

_FATAL_ONLY = 4
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_SAVED_DATA = "session.optimized_model_external_initializers_file_name"
_FOREIGN_TYPES = re.compile(r"tensor\((bfloat16|float[468]e\w+|u?int[24])\)")
"""Element types that NumPy lacks, which onnxruntime hands over only as raw memory."""
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : "
    r"|Load model from .*? failed:"
    r"|\S+\.(?:cc|h|cpp):\d+ (?:[^()]*?::[^()]*\(.*?\)(?: const)?(?: \[with .*?\])? |\w+ )?"
)
"""Status codes, and the places and signatures of the C++ functions that raised."""


class Session:
    """A loaded model. Its memory is released with the object."""

    def __init__(self, native: Any) -> None:
        self._native = native
        self._outputs = [output.name for output in native.get_outputs()]
        self._returns_foreign = any(_FOREIGN_TYPES.match(o.type) for o in native.get_outputs())

    def run(self, sample: Sample) -> Outputs:
        try:
            if self._returns_foreign:
                feeds = {name: _wrap(data) for name, data in sample.items() if data is not None}
                wrapped = self._native.run_with_ort_values(self._outputs, feeds)
                results = [_unwrap(value) for value in wrapped]
            else:
                feeds = {name: _feed(data) for name, data in sample.items()}
                results = [_data(result) for result in self._native.run(self._outputs, feeds)]
        except Exception as error:  # onnxruntime's exceptions have no base class of their own.
            raise RunError(_cause(error)) from error
        return dict(zip(self._outputs, results, strict=True))


def check_provider(name: str) -> None:
    import onnxruntime

    if name not in (available := onnxruntime.get_available_providers()):
        raise ProviderError(f'provider "{name}" is not available; use {" or ".join(available)}')


def open_session(
    model: Path | bytes,
    *,
    optimize: bool = False,
    provider: str = CPU,
    threads: int = 1,
    prepack: bool = True,
) -> Session:
    """Load a model, with onnxruntime's graph optimizations all on or all off.

    Prepacking copies each weight into its kernel's layout, which only many runs earn back. It is
    never done without the optimizations.
    """
    check_provider(provider)
    if isinstance(model, bytes):
        return _load(model, _options(optimize, prepack, threads), provider)
    return _load_file(model, lambda: _options(optimize, prepack, threads), provider)


def save_optimized(model: Path, target: Path) -> None:
    """Write the graph that the CPU provider makes of a model, with its weights in a file beside it.

    The changes of layout that come last are left out. They rename nodes, and choose no kernels.
    """
    import onnxruntime

    def options() -> Any:
        made = _options(optimize=True, prepack=False, threads=1)
        made.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        made.optimized_model_filepath = str(target)
        made.add_session_config_entry(_SAVED_DATA, f"{target.name}.data")
        return made

    _load_file(model, options, CPU)


def _load_file(model: Path, make_options: Callable[[], Any], provider: str) -> Session:
    # onnxruntime maps external data, where it would parse and then copy what is inline.
    file = model.resolve()
    if skeleton := read_skeleton(file, file.name):
        options = make_options()
        options.add_session_config_entry(_DATA_FOLDER, str(file.parent))
        with contextlib.suppress(RunError):  # Only the file itself can be blamed.
            return _load(skeleton, options, provider)
    return _load(str(model), make_options(), provider)


def _options(optimize: bool, prepack: bool, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = threads
    # Buffer reuse trusts the shapes that a file declares, and those can be stale.
    options.enable_mem_reuse = False
    options.enable_mem_pattern = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Otherwise the suffix of the file's name would decide.
    options.add_session_config_entry("session.load_model_format", "ONNX")
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if not (optimize and prepack):
        options.add_session_config_entry("session.disable_prepacking", "1")
    return options


def _load(model: str | bytes, options: Any, provider: str) -> Session:
    import onnxruntime

    onnxruntime.set_default_logger_severity(_FATAL_ONLY)
    try:
        native = onnxruntime.InferenceSession(
            model, options, providers=[provider], enable_fallback=False
        )
    except Exception as error:
        raise RunError(_cause(error)) from error
    if provider not in native.get_providers():
        raise ProviderError(f'provider "{provider}" does not start; check its libraries and device')
    return Session(native)


def _cause(error: Exception) -> str:
    return one_line(_NOISE.sub("", str(error))) or type(error).__name__


def _feed(data: Data) -> object:
    if isinstance(data, dict):
        return {key: np.asarray(item).item() for key, item in data.items()}
    return _wrap(data) if isinstance(data, np.ndarray) and _is_foreign(data) else data


def _is_foreign(array: Array) -> bool:
    return array.dtype.type.__module__ == "ml_dtypes"


def _data(result: Any) -> Data:
    if isinstance(result, list):
        return [_data(item) for item in result]
    if isinstance(result, dict):
        # The floats of a map are float32, though they arrive as Python's.
        return {
            key: np.asarray(item, np.float32 if isinstance(item, float) else None)
            for key, item in result.items()
        }
    return None if result is None else np.asarray(result)


def _wrap(data: Data) -> Any:
    from onnxruntime import OrtValue

    array = np.asarray(data)
    value = OrtValue.ortvalue_from_shape_and_type(array.shape, int(DType.of(array.dtype)))
    payload = encode(array)
    ctypes.memmove(value.data_ptr(), payload, min(len(payload), value.tensor_size_in_bytes()))
    return value


def _unwrap(value: Any) -> Data:
    if not value.has_value():
        return None
    if not _FOREIGN_TYPES.match(value.data_type()):
        return np.array(value.numpy())
    dtype, shape = DType(value.element_type()), tuple(value.shape())
    payload = ctypes.string_at(value.data_ptr(), byte_size(dtype, shape))
    return Tensor(dtype, shape, Payload(payload)).array()
