"""Trying samples on a model, to learn which it runs on and what they put to the test."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from graphmill.runtime.allowance import Allowance
from graphmill.runtime.comparison import is_telling
from graphmill.runtime.data import Outputs, Sample, arrays_in
from graphmill.runtime.errors import Overrun, RunError
from graphmill.runtime.recording import Recording, Run
from graphmill.runtime.samples import synthesize
from graphmill.runtime.session import Session, open_session
from graphmill.runtime.subject import Subject

_ENOUGH_NUMBERS = 256
_MOST_SEEDS = 16


def synthesize_for(model: Subject, seed: int) -> list[Sample]:
    """Made-up samples that the model runs on. Raises RunError if it does not load.

    A model with few outputs gets more, since the SQNR of a handful of numbers is chance.
    """
    allowance = model.allowance()
    session = open_session(model.serialized, allowance=allowance)
    tryout = Tryout(session, allowance, admits=lambda sample: True)
    samples: list[Sample] = []
    for turn in range(_MOST_SEEDS):
        found = synthesize(model.graph, seed + turn, tryout, allowance=allowance)
        samples += found
        if not found or tryout.numbers >= _ENOUGH_NUMBERS:
            break
    return samples


class Tryout:
    """Runs the source on samples that it may reject."""

    def __init__(
        self, session: Session, allowance: Allowance, admits: Callable[[Sample], bool]
    ) -> None:
        self.count = 0
        self._admits = admits
        self._allowance = allowance
        self._session = session
        self._ran: list[tuple[Sample, Outputs]] = []
        self._first_error = ""

    @property
    def numbers(self) -> int:
        """How many the outputs of all runs hold."""
        outputs = (data for _, given in self._ran for data in given.values())
        return sum(array.size for data in outputs for array in arrays_in(data))

    def __call__(self, sample: Sample) -> float | None:
        if not self._admits(sample):
            return None
        try:
            self._ran.append((sample, self._run(sample)))
        except Overrun:
            raise
        except RunError as error:
            self._first_error = self._first_error or str(error)
            return None
        return telling_share(self._ran[-1][1])

    def chosen(self, samples: list[Sample]) -> Recording:
        """The runs of those tried samples that synthesis settled on."""
        if not samples:
            advice = "the source rejects all synthesized samples; put real ones in NAME.inputs/"
            return Recording(failure=f"{advice} ({self._first_error})")
        outputs = {id(sample): outputs for sample, outputs in self._ran}
        numbered = enumerate(samples, 1)
        return Recording([Run(f"synthesized sample {n}", s, outputs[id(s)]) for n, s in numbered])

    def given(self, samples: Mapping[str, Sample]) -> Recording:
        runs, failures = [], []
        for label, sample in samples.items():
            try:
                runs.append(Run(label, sample, self._run(sample)))
            except RunError as error:
                if isinstance(error, Overrun) and not runs:
                    raise
                failures.append(f"the source fails on {label}: {error}")
        return Recording(runs, failures) if runs else Recording(failure=failures[0])

    def _run(self, sample: Sample) -> Outputs:
        self.count += 1
        outputs = self._session.run(sample)
        self._allowance.check_outputs(outputs)
        return outputs


def telling_share(outputs: Outputs) -> float:
    return sum(map(is_telling, outputs.values())) / max(len(outputs), 1)


def idle_outputs(runs: list[Run]) -> list[str]:
    """A warning about the outputs that no sample puts to the test, if others are."""
    names = list(runs[0].outputs) if runs else []
    idle = [name for name in names if not any(is_telling(run.outputs[name]) for run in runs)]
    if not idle or idle == names:
        return []
    more = f" (and {len(idle) - 1} more)" if idle[1:] else ""
    return [f'"{idle[0]}"{more} is NaN, infinite or empty on every sample, which proves little']
