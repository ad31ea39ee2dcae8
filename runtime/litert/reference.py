"""A TFLite or Circle source as the reference of verification."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from graphmill.runtime.data import Sample
from graphmill.runtime.litert.oracle import Oracle
from graphmill.runtime.reference import Reference
from graphmill.runtime.relation import SAME_INTERFACE, Chain, Relation
from graphmill.runtime.subject import Subject
from graphmill.runtime.verdict import Outcome, Settings, Verdict


class ImportedReference(Reference):
    """A result must equal the source's import, as with an ONNX source, and LiteRT must agree.

    LiteRT judges the result itself, or the import where a pass changes what the ports mean.
    """

    def __init__(
        self,
        path: Path,
        imported: Subject,
        settings: Settings,
        samples: Mapping[str, Sample],
        relation: Relation,
        cache: tuple[Path, str] | None,
    ) -> None:
        if cache is not None:
            cache = cache[0], f"{cache[1]} {settings.reading!r}"
        super().__init__(imported, settings, samples, relation, cache)
        self._path = path
        self._is_direct = relation in (SAME_INTERFACE, Chain([]))

    def check(self, result: Subject) -> Verdict:
        verdict = super().check(result)
        if verdict.outcome is not Outcome.EQUAL:
            return verdict
        return self._oracle.confirm(verdict, result if self._is_direct else None)

    @cached_property
    def _oracle(self) -> Oracle:
        return Oracle(self._path, self.samples, self._settings)
