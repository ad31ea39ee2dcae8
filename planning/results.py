"""What a run found and did."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Literal, Protocol

from pydantic import BaseModel, Field, JsonValue


class Status(StrEnum):
    VERIFIED = "verified"
    UNVERIFIED = "unverified"
    UP_TO_DATE = "up-to-date"
    FAILED = "failed"


class PassResult(BaseModel):
    """One step of a model's pipeline."""

    name: str
    seconds: float = 0
    cached: bool = False
    changed: bool = False
    nodes_after: int | None = None
    fired: dict[str, int] = {}
    """How often each rule fired."""
    declined: dict[str, dict[str, int]] = {}
    """How often each rule declined, by reason."""
    results: dict[str, JsonValue] = {}
    """What passes such as `hash` report."""
    summaries: dict[str, str] = {}
    """Some of those results in words, under the same keys."""


class Declined(BaseModel):
    """The nodes that a rule left alone for one reason."""

    reason: str
    nodes: int
    example: str


class RuleResult(BaseModel):
    fired: int = 0
    """In all steps together."""
    declined: list[Declined] = []
    """In its last run, so on the final graph. The commonest reason comes first."""


class LayerResult(BaseModel):
    """A node that a precision looked at."""

    name: str
    quantized: bool
    reason: str | None = None
    """Why it keeps its precision."""
    noise: float | None = None
    """The estimated power of its error, as a share of that of its output."""


class KernelResult(BaseModel):
    """A convolution or matrix product in the graph that onnxruntime executes."""

    name: str
    kernel: str
    integer: bool
    reason: str | None = None
    """Why it runs on floats."""


class PrecisionResult(BaseModel):
    """What the low-precision stage did. The figures compare with the optimized float model."""

    precision: str
    size: float | None = None
    latency: float | None = None
    """These two are shares of the float model's."""
    sqnr: float | None = None
    """In dB, of the worst output."""
    samples: int = 0
    """How many it was measured on."""
    held_out: bool = False
    """Whether they are others than those of calibration."""
    metric_before: float | None = None
    metric_after: float | None = None
    returned: list[str] = []
    """The layers that the budget returned to float."""
    layers: list[LayerResult] = []
    kernels: list[KernelResult] = []


class Port(BaseModel, frozen=True):
    """An input or output of a model."""

    role: Literal["input", "output"]
    name: str
    type: str
    shape: tuple[int | str | None, ...] | None = None
    """None for an unknown rank, and within it for a size that has neither a value nor a name."""


class LatencyResult(BaseModel):
    """Of one run on one thread. It is measured only for a limit on it."""

    milliseconds: float
    share: float | None = None
    """Of the source's, if the limit is a share."""


class Activations(BaseModel):
    """The most memory that a run's intermediate values and outputs hold at once."""

    peak_bytes: int
    peak_node: str | None = None
    assumed: dict[str, int] = {}
    """The dynamic sizes of the inputs for which this holds."""
    unsized: int = 0
    """How many values are left out, since inference does not know their sizes."""


class ModelResult(BaseModel):
    """Node counts include bodies, count a local function's call as its body, and omit Constant."""

    name: str
    status: Status
    reason: str | None = None
    """Why the model failed, or was not verified."""
    warnings: list[str] = []
    built_because: str | None = None
    """Why it was not up to date."""
    output: str | None = None
    """Its name in the destination. None if it failed and has no earlier output."""
    stale: bool = False
    """Whether it failed and the output of an earlier build stands."""
    known_failure: str | None = None
    """Why the manifest expects it to fail."""
    source_digest: str | None = None
    """BLAKE3 of the source's file, without its external data."""
    nodes_before: int | None = None
    nodes_after: int | None = None
    bytes_before: int | None = None
    bytes_after: int | None = None
    """Sizes include external data."""
    max_error: float | None = None
    """The largest difference measured, as a share of that output's largest magnitude."""
    errors: dict[str, float] = {}
    """The same for each output."""
    activations: Activations | None = None
    """Of the output."""
    latency: LatencyResult | None = None
    low_precision: PrecisionResult | None = None
    seconds: float = 0
    tasks_run: int = 0
    tasks_cached: int = 0
    disabled_rules: list[str] = []
    """The rules and passes that the safety net switched off for this model."""
    better_opset: int | None = None
    """A higher opset at which more rules would fire, and to which the model can be raised."""
    rules: dict[str, RuleResult] = {}
    """The rules and passes that fired or declined."""
    operators_before: dict[str, int] = {}
    operators_after: dict[str, int] = {}
    interface_before: list[Port] = []
    interface_after: list[Port] = []
    passes: list[PassResult] = []


class ZooResult(BaseModel):
    models: list[ModelResult]
    """Sorted by name."""
    started: datetime = Field(default_factory=lambda: datetime.now(UTC))
    seconds: float = 0
    left_out: list[str] = []
    """The outputs of the models that the run did not select. They are neither new nor gone."""
    orphans: list[str] = []
    """The outputs and companion files that are still there although their source is gone."""
    pruned: list[str] = []
    """Those that this run removed."""
    copied: list[str] = []
    """The companion files that this run wrote."""
    warnings: list[str] = []
    """Those that concern no one model."""
    report: str | None = None
    """The path or URL of the HTML report, if this run wrote it."""

    @property
    def failed(self) -> list[ModelResult]:
        return [model for model in self.models if model.status is Status.FAILED]

    @property
    def unexpected(self) -> list[ModelResult]:
        """The failures that are not known ones. They alone make a run fail."""
        return [model for model in self.failed if model.known_failure is None]


class Verification(BaseModel):
    """How a model compares with its original."""

    status: Status
    """`verified` if they agree, `unverified` if the original does not run, or else `failed`."""
    reason: str | None = None
    warnings: list[str] = []
    errors: dict[str, float] = {}
    """Each output's largest difference, as a share of its largest magnitude."""
    max_error: float | None = None

    def __bool__(self) -> bool:
        """So that `assert verify(a, b)` means what it says."""
        return self.status is Status.VERIFIED


class Listener(Protocol):
    """Follows a run, in the process that started it."""

    def started(self, name: str) -> None: ...

    def stepped(self, name: str, step: str) -> None:
        """The model has begun this pass or stage."""

    def finished(self, result: ModelResult) -> None: ...
