"""What the tasks of one model do: a graph's digest goes in, and a digest comes out."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from graphmill.formats.reading import is_circle
from graphmill.ir import Graph
from graphmill.ir.census import count_operators
from graphmill.ir.store import CacheMiss, Store
from graphmill.passes import PassContext, Step
from graphmill.pipeline.source import Source
from graphmill.runtime.data import Sample
from graphmill.runtime.libraries import library_digests
from graphmill.tasks.cache import Entry, Records, cache_key

T = TypeVar("T")


class Workbench:
    def __init__(self, source: Source, context: PassContext, cache: Path, keep_graph: bool) -> None:
        """With `keep_graph`, a task gets the graph that the last one wrote without reading it."""
        self.records = Records(cache)
        self._source = source
        self._store = Store(cache)
        self._context = replace(context, store=self._store)
        self._keep_graph = keep_graph
        self._kept: tuple[str, Graph] | None = None

    def import_key(self) -> str:
        if is_circle(self._source.path):
            return cache_key("import", self._source.digest, repr(self._source.reading))
        return cache_key("import", self._source.digest)

    def pass_key(self, graph: str, step: Step, samples: Sequence[Sample] = ()) -> str:
        key = step.cache_key(replace(self._context, samples=samples))
        # A pass runs the model only on samples.
        return cache_key("pass", graph, key, *(library_digests() if samples else ()))

    def revive(self, entry: Entry) -> bool:
        """Make all that a cached task left available again. False if any of it is lost."""
        if entry.weights and not self._store.use_import(entry.weights, self._source.path):
            return False
        return self.has_graph(entry.graph) and self.records.restore_files(entry)

    def has_graph(self, digest: str) -> bool:
        return self._store.has_graph(digest)

    def import_source(self, key: str) -> Entry:
        model = self._source.read()
        weights = self._store.put_import(model, self._source.path)
        digest = self._store.put_graph(model)
        self._source.confirm()
        self._keep(digest, model)
        return Entry(key=key, graph=digest, operators=count_operators(model), weights=weights)

    def run_pass(self, key: str, graph: str, step: Step, samples: Sequence[Sample] = ()) -> Entry:
        context = replace(self._context, samples=samples)
        model, record = self.use(graph, lambda model: (model, step.run(model, context)))
        digest = self._store.put_graph(model) if record.changed else graph
        self._keep(digest, model)
        files = self.records.keep_files(record.files)
        operators = count_operators(model)
        return Entry(key=key, graph=digest, operators=operators, record=record, files=files)

    def use(self, digest: str, action: Callable[[Graph], T]) -> T:
        """The action may change the graph, so it is no longer kept."""
        kept, self._kept = self._kept, None
        value = action(kept[1] if kept and kept[0] == digest else self._store.get_graph(digest))
        # Weights are read from their files on demand, so damage may have reached the result.
        if not self.has_graph(digest):
            raise self.miss()
        return value

    def miss(self) -> CacheMiss:
        return CacheMiss(f"the cache in {self._store.folder} changed during the build; run again")

    def _keep(self, digest: str, model: Graph) -> None:
        self._kept = (digest, model) if self._keep_graph else None
