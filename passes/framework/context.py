"""What a pass may read besides the graph, and where it reports."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from blake3 import blake3
from pydantic import BaseModel, JsonValue

from graphmill.ir import Array, DType, Graph, Node, Tensor
from graphmill.ir.store import Store
from graphmill.ir.tensor import Payload, encode

if TYPE_CHECKING:
    from graphmill.runtime.calibration import Request, Statistics, Subject
    from graphmill.runtime.data import Sample

FREE_GROWTH = 256
"""A change may add this many bytes without drawing on the budget."""
_SPILL_BYTES = 64 << 10


class Record(BaseModel):
    """What one run of passes did."""

    changed: bool = False
    fired: dict[str, int] = {}
    declined: dict[str, dict[str, int]] = {}
    """For each rule and reason, the number of nodes."""
    examples: dict[str, dict[str, str]] = {}
    """For each rule and reason, one of those nodes."""
    tried: list[str] = []
    """The rules and passes that ran. What they declined in earlier runs no longer holds."""
    changes: int = 0
    """Each firing of a rule counts, and each run of another optimization that changed the model."""
    last_change: tuple[str, str] | None = None
    """The pass that made it, and its rule, or else its own name again."""
    notes: list[str] = []
    results: dict[str, JsonValue] = {}
    summaries: dict[str, str] = {}
    files: list[Path] = []


class Recorder:
    def __init__(self, max_changes: int | None = None) -> None:
        self.fired: Counter[str] = Counter()
        self.declined: dict[str, dict[str, dict[str, None]]] = defaultdict(
            lambda: defaultdict(dict)
        )
        """For each rule and reason, the nodes. Each counts once, however often it is tried."""
        self.notes: list[str] = []
        """Lines for the user."""
        self.results: dict[str, JsonValue] = {}
        """What passes have found out, each under its name."""
        self.summaries: dict[str, str] = {}
        """Results in words, under the same names. A result without one is printed as JSON."""
        self.files: list[Path] = []
        """What passes with `WRITES_FILES` have written."""
        self.pass_name = ""
        """The innermost pass that is running."""
        self._is_essential = False
        self._tried: dict[str, None] = {}
        self._changes: list[tuple[str, str]] = []
        self._max_changes = max_changes

    @property
    def is_spent(self) -> bool:
        """Whether the model must stay as it is, since a search for a faulty change stops here."""
        limit = self._max_changes
        return limit is not None and len(self._changes) >= limit and not self._is_essential

    @contextmanager
    def running(self, name: str, *, essential: bool) -> Iterator[None]:
        """The changes of an essential pass are neither counted nor limited."""
        outer = self.pass_name, self._is_essential
        self.pass_name, self._is_essential = name, essential or self._is_essential
        try:
            yield
        finally:
            self.pass_name, self._is_essential = outer

    def begin(self, rule: str) -> None:
        """The rule or pass looks at the whole model anew, so its earlier declines are void."""
        self._tried[rule] = None
        self.declined.pop(rule, None)

    def change(self, rule: str) -> None:
        if not self._is_essential and not self.is_spent:
            self._changes.append((self.pass_name, rule))

    def fire(self, rule: str) -> None:
        self.fired[rule] += 1

    def decline(self, rule: str, reason: str, node: Node) -> None:
        self.declined[rule][reason][node.label] = None

    def note(self, line: str) -> None:
        if line not in self.notes:
            self.notes.append(line)

    def report(self, name: str, result: JsonValue, summary: str) -> None:
        self.results[name], self.summaries[name] = result, summary

    def record(self, changed: bool) -> Record:
        declined = {
            rule: {reason: len(nodes) for reason, nodes in reasons.items()}
            for rule, reasons in self.declined.items()
        }
        examples = {
            rule: {reason: next(iter(nodes)) for reason, nodes in reasons.items()}
            for rule, reasons in self.declined.items()
        }
        return Record(
            changed=changed,
            fired=self.fired,
            declined=declined,
            examples=examples,
            tried=list(self._tried),
            changes=len(self._changes),
            last_change=self._changes[-1] if self._changes else None,
            notes=self.notes,
            results=self.results,
            summaries=self.summaries,
            files=self.files,
        )


@dataclass(frozen=True, kw_only=True)
class PassContext:
    max_growth: float = 0.005
    """What all passes together may add to a model, as a share of its weights at import."""
    samples: Sequence[Sample] = ()
    """Those for calibration. They may be read from their files on each use."""
    store: Store | None = None
    """Where large new constants go. Without one they stay in memory."""
    model_name: str = "model"
    """Only for the names of the files that passes write."""
    recorder: Recorder = field(default_factory=Recorder)

    def cache_key(self) -> str:
        """Covers all that can change what a pass does to a graph."""
        from graphmill.runtime.samples.series import digest_of

        text = json.dumps([self.max_growth, digest_of(self.samples)])
        return blake3(text.encode()).hexdigest()

    def statistics(
        self, model: Graph, requests: Mapping[Subject, Request]
    ) -> dict[Subject, Statistics]:
        """Of values, or of nodes' first inputs, on the samples. Those in bodies get no entry."""
        from graphmill.runtime.calibration import collect

        cache = self.store.folder / "statistics" if self.store else None
        return collect(model, requests, self.samples, cache)

    def output_path(self, template: str | Path) -> Path:
        """The file that a pass's `path` option names. `{model}` stands for the model's name."""
        path = Path(str(template).replace("{model}", self.model_name)).absolute()
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def can_grow(self, model: Graph, added: int) -> bool:
        header = model.header
        left = self.max_growth * header.source_bytes - header.growth_spent
        return added <= max(FREE_GROWTH, left)

    def grow(self, model: Graph, added: int) -> None:
        if added > FREE_GROWTH:
            model.header.growth_spent += added

    def spill(self, tensor: Tensor) -> Tensor:
        """The same tensor, out of memory if it is large."""
        in_memory = isinstance(tensor.payload.place, bytes)
        if self.store is None or tensor.nbytes < _SPILL_BYTES or not in_memory:
            return tensor
        return self.store.put_tensor(tensor.dtype, tensor.shape, tensor.payload.chunks())

    def collect(self, dtype: DType, shape: tuple[int, ...], pieces: Iterable[Array]) -> Tensor:
        """A tensor from its consecutive pieces, of which only one is in memory at a time."""
        chunks = map(encode, pieces)
        if self.store is None:
            return Tensor(dtype, shape, Payload(b"".join(chunks)))
        return self.store.put_tensor(dtype, shape, chunks)
