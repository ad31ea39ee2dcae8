"""How a result stands for its source, where a pass changes the interface."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

from graphmill.ir import DType, Graph
from graphmill.runtime.data import Outputs, Sample
from graphmill.runtime.interface import Interface
from graphmill.runtime.recording import Run

Call: TypeAlias = Callable[[Sample], Outputs]
"""Runs a model once. Raises RunError if the model rejects the sample."""


class Relation:
    """This one changes nothing. Verification calls the methods in the order in which they stand.

    A method that finds the result wrong raises RunError with the reason.
    """

    def bind(self, source: Graph) -> Relation:
        """The relation for this source, which is verification's own copy and has no shapes yet.

        It may narrow what the source's inputs declare, and samples will fit that. It may also add
        outputs, to see inner tensors. The other methods then start from the source as it is left.
        """
        return self

    def bind_result(self, result: Graph) -> Relation:
        """The relation for this result, to read what the pass found, such as axes or states.

        It is the file after all passes, so it has metadata, but no marks and no shapes yet.
        One source may have several results, so leave `self` as it is.
        """
        return self

    def interface(self, before: Interface) -> Interface:
        """The inputs and outputs that the result should have, given those before the pass."""
        return before

    def record(self, runs: list[Run], source: Call) -> list[Run]:
        """The runs of the source to go by: these, or others, such as more rows for a batch.

        They are in the source's own terms, whatever passes come before. Calls are cached.
        """
        return runs

    def convert(self, runs: list[Run]) -> list[Run]:
        """What the result should do, where the model before the pass made these runs.

        Override it to join or split runs. To map them one by one, override `feed` and `expected`.
        Only the outputs that a run lists are compared.
        """
        return [
            Run(run.label, self.feed(run.sample, run.outputs), self.expected(run.outputs))
            for run in runs
        ]

    def feed(self, sample: Sample, outputs: Outputs) -> Sample:
        """The result's inputs, where the source took this sample and gave these outputs."""
        return sample

    def expected(self, outputs: Outputs) -> Outputs:
        """What the result should give, where the source gave this."""
        return outputs

    def drive(self, result: Call) -> Call:
        """How the result makes a converted run, if not in one call: say, one for each time step.

        What this returns gets all the runs in order, as the last pass's relation converted them.
        """
        return result

    def precision(self, before: DType) -> DType:
        """The coarsest float type that the result computes in, which sets the tolerance."""
        return before


@dataclass(frozen=True)
class Chain(Relation):
    """The relations of passes that run one after another."""

    links: Sequence[Relation]

    def bind(self, source: Graph) -> Relation:
        return Chain([link.bind(source) for link in self.links])

    def bind_result(self, result: Graph) -> Relation:
        return Chain([link.bind_result(result) for link in self.links])

    def interface(self, before: Interface) -> Interface:
        return reduce(lambda ports, link: link.interface(ports), self.links, before)

    def record(self, runs: list[Run], source: Call) -> list[Run]:
        return reduce(lambda made, link: link.record(made, source), self.links, runs)

    def convert(self, runs: list[Run]) -> list[Run]:
        return reduce(lambda made, link: link.convert(made), self.links, runs)

    def drive(self, result: Call) -> Call:
        return reduce(lambda call, link: link.drive(call), reversed(self.links), result)

    def precision(self, before: DType) -> DType:
        return reduce(lambda dtype, link: link.precision(dtype), self.links, before)


SAME_INTERFACE = Relation()
