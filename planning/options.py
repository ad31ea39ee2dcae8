"""The options of a run. This one model gives the flags, their help and Prefect's form."""

import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path, PureWindowsPath
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from graphmill.planning.errors import UsageError
from graphmill.planning.limits import parse_latency_limit, parse_size_limit
from graphmill.planning.names import as_text, is_text, typed_path
from graphmill.planning.remote.urls import is_url, parse_url
from graphmill.planning.sizes import parse_bytes, parse_dims, parse_shapes

SCHEDULING_OPTIONS = (
    "only",
    "exclude",
    "jobs",
    "timeout",
    "direct",
    "force",
    "failed",
    "copy",
    "prune",
    "given",
    "shards",
    "heartbeat_timeout",
    "cache_dir",
    "cache_limit",
    "history_days",
)
"""These change no model's result. A change to any other option makes every output stale."""
COMPARING_OPTIONS = ("rtol", "atol", "seed", "provider", "custom_ops_library")
"""These say how two models are compared."""
IMPORT_OPTIONS = ("signature", "nchw", "assume_bcq")
"""These say how TFLite and Circle files are read."""
_INT8_OPTIONS = ("calibration_method", "symmetric", "form")
PRECISION_OPTIONS = ("precision", "calibration", "min_sqnr", "keep_float", *_INT8_OPTIONS)
"""These steer the low-precision stage."""

Place = str | Path
"""Once validated, text is a URL."""
Precision = Literal["fp32", "fp16", "int8", "int8-dynamic", "int8-weights", "int4-weights"]

# The method of that name is deprecated, and no longer used.
warnings.filterwarnings("ignore", 'Field name "copy" in "Options" shadows', UserWarning)


class Options(BaseModel):
    """How to optimize, verify and schedule the models of a run."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    # First, since the validators of the others look at it.
    given: tuple[str, ...] = Field(default=(), json_schema_extra={"position": 100})
    """Options that override a manifest even if they have their default value."""

    passes: str | None = None
    """Run these instead of the default recipe: `A,B:key=value`."""
    enable: tuple[str, ...] = ()
    """Passes and rules to switch on: `A,B`."""
    disable: tuple[str, ...] = ()
    """Passes and rules to switch off: `A,B`."""
    opset: int | None = None
    """Convert to this opset, up or down. The default keeps each model's own."""
    max_ir_version: int | None = Field(default=None, ge=4)
    """The highest IR version that the runtime reads. The opset is lowered to match."""
    avoid_ops: tuple[str, ...] = ()
    """Operators that the runtime lacks: `A,B`. They are written out, or the model fails."""

    input_shape: tuple[str, ...] = ()
    """Fix an input's sizes: `NAME:1,3,224,224`. A name or `?` leaves a size dynamic."""
    dim: tuple[str, ...] = ()
    """Fix the input sizes of one name, `batch=1`, or declare them equal: `mask_length=length`."""
    batch: int | str | None = None
    """Change the batch size, to a number or to `dynamic`."""
    inputs: tuple[str, ...] = ()
    """Cut the graph, so that it starts at these tensors: `NAME` or `NAME:DTYPE`."""
    outputs: tuple[str, ...] = ()
    """Cut the graph, so that it ends at these tensors: `NAME` or `NAME:DTYPE`."""
    keep: tuple[str, ...] = ()
    """Tensors whose names match one of these globs keep their names and values."""

    signature: str | None = None
    """The signature to import from TFLite and Circle files. The default is the first subgraph."""
    nchw: bool = False
    """Give the image inputs of TFLite and Circle files the layout NCHW."""
    assume_bcq: bool = False
    """Import Circle's BCQ operators, on an assumption about the order of their bits."""

    precision: Precision | None = None
    """Quantize or convert the optimized model. The default, fp32, lowers nothing."""
    calibration: Place | None = None
    """A folder or URL of `.npz` calibration samples. The default is `NAME.calibration`."""
    min_sqnr: float | None = Field(default=None, allow_inf_nan=False)
    """The accuracy budget: layers go back to float until the outputs have this SQNR (20 dB)."""
    keep_float: tuple[str, ...] = ()
    """Nodes of this operator type, or whose names match this glob, keep their precision."""
    calibration_method: Literal["minmax", "percentile", "mse"] | None = None
    """How int8 chooses the ranges of activations."""
    symmetric: bool = False
    """Give int8 zero points of 0, as TensorRT requires."""
    form: Literal["qdq", "qoperator", "integer"] | None = None
    """The operators that int8 is written in. The default is qdq."""

    verify: bool = True
    """Run source and result in onnxruntime and compare them before publishing."""
    strict: bool = False
    """Fail a model that could not be verified."""
    samples: Place | None = None
    """A folder or URL of `.npz` samples to verify on. The default is `NAME.inputs`."""
    rtol: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """Largest error, as a share of an output's largest magnitude. The default suits its type."""
    atol: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """Absolute error that is allowed on top of that."""
    seed: int = Field(default=0, ge=0)
    """Seed of synthesized samples and of random operators."""
    provider: str = "CPUExecutionProvider"
    """The onnxruntime execution provider that verifies."""
    custom_ops_library: tuple[Path, ...] = ()
    """A shared library of custom operators for onnxruntime, to verify and calibrate with."""

    max_size: str | None = None
    """Fail a model whose output is larger: `25MB`, or a share of the source, `50%`."""
    max_latency: str | None = None
    """Fail a model whose output is slower: `20ms`, or a share of the source's time, `110%`."""

    only: tuple[str, ...] = ()
    """Take only the models whose relative path matches one of these globs."""
    exclude: tuple[str, ...] = ()
    """Leave out the models whose relative path matches one of these globs."""
    jobs: int | None = Field(default=None, ge=1)
    """Models to build at once. The default is one for each core. Fewer if memory is short."""
    timeout: float = Field(default=3600, gt=0, allow_inf_nan=False)
    """Seconds after which a model fails."""
    direct: bool = False
    """Run without Prefect and its pass cache. The output is the same."""
    shards: int | None = Field(default=None, ge=1, le=1000)
    """Split the models into this many parts, for the workers of your Prefect server."""
    heartbeat_timeout: float = Field(default=120, ge=15, allow_inf_nan=False)
    """Seconds of silence after which the machine of a shard or a deployment's run is dead."""
    force: bool = False
    """Build even the models that are up to date."""
    failed: bool = False
    """Take only the models that failed when they were last built."""
    copy: tuple[str, ...] = ()  # type: ignore[assignment]
    """Copy the files that match one of these globs too, such as tokenizers: `*.json`."""
    prune: bool = False
    """Remove the outputs and copied files whose source is gone."""
    cache_dir: Path | None = None
    """The folder of the cache. The default is under GRAPHMILL_HOME."""
    cache_limit: str = "20GB"
    """Beyond this size the cache loses what was used longest ago."""
    history_days: int = Field(default=30, ge=1, le=36500)
    """Days for which runs stay in the private history and in the destination's tables."""

    @field_validator(
        *("enable", "disable", "inputs", "outputs", "keep", "keep_float", "only", "exclude"),
        "copy",
        "avoid_ops",
        mode="before",
    )
    @classmethod
    def _one_or_several(cls, value: object) -> object:
        return (value,) if isinstance(value, str) else value

    @field_validator("input_shape", "dim", mode="before")
    @classmethod
    def _text_or_mapping(cls, value: object, info: ValidationInfo) -> object:
        if not isinstance(value, Mapping):
            return (value,) if isinstance(value, str) else value
        return [
            f"{name}:{','.join('?' if size is None else str(size) for size in sizes)}"
            if isinstance(sizes, list | tuple)
            else f"{name}{'=' if info.field_name == 'dim' else ':'}{'' if sizes is None else sizes}"
            for name, sizes in value.items()
        ]

    @field_validator("input_shape", "dim")
    @classmethod
    def _readable(cls, items: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        (parse_dims if info.field_name == "dim" else parse_shapes)(items)
        return tuple(sorted(set(items)))

    @field_validator("batch", mode="before")
    @classmethod
    def _size_or_dynamic(cls, batch: object) -> object:
        if batch is None or batch == "dynamic":
            return batch
        if not str(batch).isdecimal() or not 0 < int(str(batch)) < 2**31:
            raise ValueError(f'it is "{batch}"; give a number of 1 or more, or dynamic')
        return int(str(batch))

    @field_validator("cache_limit", mode="before")
    @classmethod
    def _amount_of_bytes(cls, limit: object) -> str:
        parse_bytes(str(limit))
        return str(limit)

    @field_validator("max_size", "max_latency", mode="before")
    @classmethod
    def _readable_limit(cls, limit: object, info: ValidationInfo) -> str | None:
        if limit is None:
            return None
        (parse_size_limit if info.field_name == "max_size" else parse_latency_limit)(str(limit))
        return "".join(str(limit).split())

    @field_validator("samples", "calibration")
    @classmethod
    def _path_or_url(cls, place: Place | None) -> Place | None:
        if not isinstance(place, str) or not is_url(place):
            return None if place is None else _local(place)
        try:
            return str(parse_url(place))
        except UsageError as error:
            raise ValueError(str(error)) from None

    @field_validator("custom_ops_library", mode="before")
    @classmethod
    def _local_files(cls, paths: object) -> object:
        if isinstance(paths, str | os.PathLike):
            paths = [paths]
        if not isinstance(paths, list | tuple):
            return paths
        if any(isinstance(path, str) and is_url(path) for path in paths):
            raise ValueError("a library has to be a local file")
        return [_local(path) if isinstance(path, str | os.PathLike) else path for path in paths]

    @field_validator("cache_dir", mode="before")
    @classmethod
    def _local_folder(cls, folder: object) -> object:
        if isinstance(folder, str) and is_url(folder):
            raise ValueError("the cache has to be a local folder")
        return folder

    @field_validator("copy")
    @classmethod
    def _relative_globs(cls, globs: tuple[str, ...]) -> tuple[str, ...]:
        for glob in globs:
            if not glob.strip() or PureWindowsPath(glob).anchor or "://" in glob or "\0" in glob:
                raise ValueError("a glob starts from the models' folders; write one like *.json")
        return tuple(glob.replace("\\", "/") for glob in globs)

    @field_validator("shards")
    @classmethod
    def _needs_prefect(cls, shards: int | None, info: ValidationInfo) -> int | None:
        if shards and info.data.get("direct"):
            raise ValueError("they are Prefect's runs, and a direct run has none; choose one")
        return shards

    @field_validator("strict")
    @classmethod
    def _needs_verification(cls, strict: bool, info: ValidationInfo) -> bool:
        if strict and info.data.get("verify") is False:
            raise ValueError("it would fail every model, since verification is off; choose one")
        return strict

    @field_validator("precision")
    @classmethod
    def _lower_or_none(cls, precision: str | None, info: ValidationInfo) -> str | None:
        if precision == "fp32":
            return None
        if precision and info.data.get("keep"):
            raise ValueError("it changes the values of the tensors that are to be kept; choose one")
        return precision

    @field_validator(*PRECISION_OPTIONS[1:])
    @classmethod
    def _needs_precision(cls, value: object, info: ValidationInfo) -> object:
        if value is None or value is False or value == ():
            return value
        name, precision = str(info.field_name), info.data.get("precision")
        given = info.data.get("given", ())
        # Over a manifest, the precision may be an entry's.
        if has_effect(name, precision) or (name in given and "precision" not in given):
            return value
        if name in _INT8_OPTIONS:
            raise ValueError("it applies only to the precision int8")
        raise ValueError("it has no effect without a precision; choose one")

    @field_validator("given")
    @classmethod
    def _names_options(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if unknown := [name for name in names if name not in cls.model_fields]:
            raise ValueError(f'"{unknown[0]}" is no option')
        return names

    @field_validator("enable", "disable", "avoid_ops")
    @classmethod
    def _split_at_commas(cls, items: tuple[str, ...]) -> tuple[str, ...]:
        """Sorted, so that another order of the same names leaves the outputs up to date."""
        return tuple(sorted({name.strip() for item in items for name in item.split(",")} - {""}))


def _local(place: str | os.PathLike[str]) -> Path:
    if not is_text(text := os.fspath(place)):  # Prefect takes the options as JSON.
        raise ValueError(f"{as_text(text)} is not UTF-8; rename it, or give a link to it")
    return typed_path(text)


def has_effect(name: str, precision: object) -> bool:
    """Whether this option of low precision steers that precision."""
    return precision == "int8" if name in _INT8_OPTIONS else precision is not None


def given_values(options: Options) -> dict[str, object]:
    """Pydantic's set of fields will not do: Prefect's parameters and its form fill in them all."""
    return {
        name: value
        for name, value in options
        if name != "given"
        and (name in options.given or value != Options.model_fields[name].default)
    }


def override(
    options: Options | None,
    values: Mapping[str, object],
    spell: Callable[[str], str] = str,
    *,
    over_manifest: bool = False,
) -> Options:
    """Raises UsageError, in which `spell` writes an option's name as the user did."""
    if not isinstance(options, Options | None):
        raise TypeError(f"expected Options, not {type(options).__name__}; or pass keywords")
    new, earlier = values.keys(), options.model_fields_set if options else set()
    values = {name: getattr(options, name) for name in earlier} | dict(values)
    if over_manifest and "given" not in values:
        values["given"] = sorted(values.keys() & Options.model_fields)
    elif over_manifest and options:
        values["given"] = sorted({*options.given, *(new & Options.model_fields.keys())})
    try:
        return Options.model_validate(values)
    except ValidationError as invalid:
        error = invalid.errors()[0]
    name = str(error["loc"][0])
    if name not in Options.model_fields:
        from difflib import get_close_matches

        nearest = get_close_matches(name, Options.model_fields, n=1)
        hint = f'; did you mean "{spell(nearest[0])}"?' if nearest else ""
        raise UsageError(f'unknown option "{spell(name)}"{hint}')
    if error["type"] == "value_error":
        raise UsageError(f"{spell(name)}: {error['ctx']['error']}")
    demand = (
        error["msg"].replace("Input", "it").replace("valid tuple", "list").partition(", unable")[0]
    )
    found = "empty" if error["input"] in ("", None) else error["input"]
    raise UsageError(f"{spell(name)} is {found}, but {demand}")
