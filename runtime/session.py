"""Loading and running a model in onnxruntime."""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from graphmill.ir import Array, DType, Tensor
from graphmill.ir.tensor import Payload, byte_size, encode
from graphmill.runtime.allowance import Allowance
from graphmill.runtime.data import Data, Outputs, Sample
from graphmill.runtime.errors import LibraryError, Overrun, ProviderError, RunError, one_line
from graphmill.runtime.libraries import libraries_in_use
from graphmill.runtime.restating import for_runtime, is_utf8, lies_oddly
from graphmill.runtime.skeleton import read_skeleton

CPU = "CPUExecutionProvider"

_FATAL_ONLY = 4
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_SAVED_DATA = "session.optimized_model_external_initializers_file_name"
_LARGEST_FOLDED = "optimization.constant_folding_max_output_size_in_bytes"
_ARENA_IS_FULL = re.compile(r"Available memory of \d+ is smaller than requested bytes")
_UNKNOWN_OPERATOR = re.compile(r"(\S+):(\S+)\(-?\d+\) is not a registered function/op")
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

    def __init__(self, native: Any, allowance: Allowance | None = None) -> None:
        self._native = native
        self._allowance = allowance
        self._outputs = [output.name for output in native.get_outputs()]
        self._returns_foreign = any(_FOREIGN_TYPES.match(o.type) for o in native.get_outputs())

    def run(self, sample: Sample) -> Outputs:
        if self._allowance is None:
            return self._run(sample, None)
        from onnxruntime import RunOptions

        options = RunOptions()
        return self._allowance.call(
            lambda: self._run(sample, options), stop=lambda: setattr(options, "terminate", True)
        )

    def _run(self, sample: Sample, options: Any) -> Outputs:
        try:
            if self._returns_foreign:
                feeds = {name: _wrap(data) for name, data in sample.items() if data is not None}
                wrapped = self._native.run_with_ort_values(self._outputs, feeds, options)
                results = [_unwrap(value) for value in wrapped]
            else:
                feeds = {name: _feed(data) for name, data in sample.items()}
                results = list(map(_data, self._native.run(self._outputs, feeds, options)))
        except Exception as error:  # onnxruntime's exceptions have no base class of their own.
            raise _failure(error, self._allowance) from error
        return dict(zip(self._outputs, results, strict=True))


def check_provider(name: str) -> None:
    import onnxruntime

    if name not in (available := onnxruntime.get_available_providers()):
        raise ProviderError(f'provider "{name}" is not available; use {" or ".join(available)}')


def check_libraries() -> None:
    """Raises LibraryError unless each of those in use loads."""
    if libraries_in_use():
        _options(optimize=False, prepack=False, threads=1)


def open_session(
    model: Path | bytes,
    *,
    optimize: bool = False,
    provider: str = CPU,
    threads: int = 1,
    prepack: bool = True,
    allowance: Allowance | None = None,
) -> Session:
    """Load a model, with onnxruntime's graph optimizations all on or all off.

    Prepacking copies each weight into its kernel's layout, which only many runs earn back. It is
    never done without the optimizations. The allowance holds only on the CPU, since other providers
    have memory of their own and may compile for minutes.
    """
    check_provider(provider)
    allowance = allowance if provider == CPU else None
    if isinstance(model, bytes):
        return _load(model, _options(optimize, prepack, threads), provider, allowance)
    return _load_file(model, lambda: _options(optimize, prepack, threads), provider, allowance)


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


def _load_file(
    model: Path, make_options: Callable[[], Any], provider: str, allowance: Allowance | None = None
) -> Session:
    # onnxruntime maps external data, where it would parse and then copy what is inline.
    file = model.resolve()
    if is_utf8(file) and (skeleton := read_skeleton(file, file.name)):
        options = make_options()
        options.add_session_config_entry(_DATA_FOLDER, str(file.parent))
        try:
            return _load(skeleton, options, provider, allowance)
        except Overrun:
            raise
        except RunError:
            pass  # Only the file itself can be blamed.
    try:
        return _load(str(model), make_options(), provider, allowance)
    except Overrun:
        raise
    except RunError as error:
        if not (isinstance(error.__cause__, UnicodeError) or lies_oddly(model)):
            raise
    restated, folder = for_runtime(model)
    options = make_options()
    options.add_session_config_entry(_DATA_FOLDER, folder)
    return _load(restated, options, provider, allowance)


def _options(optimize: bool, prepack: bool, threads: int) -> Any:
    import onnxruntime

    onnxruntime.set_default_logger_severity(_FATAL_ONLY)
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
    for library in libraries_in_use():
        try:
            options.register_custom_ops_library(os.fsencode(library))
        except Exception as error:
            cause = _cause(error).rpartition(f"{library}: ")[2]
            problem = f"{library} does not load as a library of custom operators: {cause}"
            raise LibraryError(problem) from error
    return options


def _load(model: str | bytes, options: Any, provider: str, allowance: Allowance | None) -> Session:
    import onnxruntime

    def load() -> Any:
        try:
            native = onnxruntime.InferenceSession(
                model, options, providers=[provider], enable_fallback=False
            )
            for port in (*native.get_inputs(), *native.get_outputs()):
                _ = port.name  # Raises for one that is not UTF-8.
            return native
        except Exception as error:
            raise _failure(error, allowance) from error

    if allowance is None:
        native = load()
    else:
        options.add_session_config_entry("session.use_env_allocators", "1")
        # What the runtime folds lies outside the arena.
        options.add_session_config_entry(_LARGEST_FOLDED, str(allowance.memory // 1024))
        with allowance.arena():
            native = allowance.call(load, stop=lambda: options.set_load_cancellation_flag(True))
    if provider not in native.get_providers():
        raise ProviderError(f'provider "{provider}" does not start; check its libraries and device')
    return Session(native, allowance)


def _failure(error: Exception, allowance: Allowance | None) -> RunError:
    if allowance and _ARENA_IS_FULL.search(str(error)):
        return allowance.out_of_memory()
    if unknown := _UNKNOWN_OPERATOR.search(str(error)):
        problem = f"onnxruntime does not know the operator {unknown[1]}::{unknown[2]}"
        return RunError(one_line(f"{problem}; give its library with --custom-ops-library"))
    return RunError(_cause(error))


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
