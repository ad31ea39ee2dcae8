"""What LiteRT makes of a TFLite or Circle file, and whether an ONNX model does the same."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from graphmill.formats.circle.importer import choose_signature, is_image
from graphmill.formats.circle.quantized import step_of
from graphmill.formats.circle.reading import Operand, Signature, Subgraph, read_file
from graphmill.formats.circle.repacking import repack, without_mediapipe
from graphmill.ir import Array, ModelError
from graphmill.runtime.data import Sample
from graphmill.runtime.errors import RunError, one_line
from graphmill.runtime.litert.interpreter import PLAIN, XNNPACK, Calls, Entry, Program, run_streams
from graphmill.runtime.litert.limits import measure
from graphmill.runtime.litert.streams import make_streams
from graphmill.runtime.session import open_session
from graphmill.runtime.stateful import States, Stream
from graphmill.runtime.subject import Subject
from graphmill.runtime.verdict import Outcome, Settings, Verdict


@dataclass(frozen=True)
class _Run:
    """One stream in LiteRT."""

    feeds: Calls
    expected: Calls
    second: Calls
    """From the other kernels, or `expected` again if only one set runs the file."""


class Oracle:
    """Runs LiteRT once, and keeps its outputs."""

    def __init__(self, path: Path, samples: Sequence[Sample], settings: Settings) -> None:
        """The samples are those of the file's import. What they give for states is left out."""
        self._settings = settings
        self._imported = Subject.read(path, settings.reading)
        file = read_file(path)
        signature = choose_signature(file, settings.reading.signature, path.name)
        main = file.subgraphs[signature.subgraph if signature else 0]
        self._transposed = [settings.reading.nchw and is_image(each) for each in main.inputs]
        self._steps = [step_of(main, output) for output in main.outputs]
        self._runs: list[_Run] = []
        self._failures: list[str] = []
        quantized = [operand.quantization is not None for operand in main.inputs]
        graph = self._imported.graph
        self._inputs = [port.value.name for port in graph.input_ports][: len(quantized)]
        self._outputs = [port.value.name for port in graph.output_ports][: len(self._steps)]
        calls = [[np.asarray(sample[name]) for name in self._inputs] for sample in samples]
        try:
            streams = make_streams(calls, quantized, settings.seed)
            self._record((repack(path), _entry(main, signature)), streams)
        except ModelError as error:
            self._failures.append(str(error))

    def confirm(self, verdict: Verdict, model: Subject | None = None) -> Verdict:
        """What is left of a verdict of equality once LiteRT has had its say.

        `model` has the import's interface. The default is the import itself.
        """
        if not self._runs:
            return replace(verdict, outcome=Outcome.NOT_COMPARED, reason=self._failures[0])
        warnings = [*verdict.warnings, *(f"a sample is skipped: {why}" for why in self._failures)]
        judged = self._judge(model or self._imported)
        if model is None and judged.outcome is Outcome.DIFFERENT:
            judged = replace(judged, reason=f"in the imported model, {judged.reason}")
        elif model is None:
            errors = {
                name: max(e, judged.errors.get(name, 0)) for name, e in verdict.errors.items()
            }
            judged = replace(judged, errors=errors)
        return replace(judged, warnings=warnings)

    def _record(self, program: Program, streams: list[Calls]) -> None:
        if find_spec("ai_edge_litert") is None:
            raise ModelError(
                'LiteRT is not installed; in a clone of graphmill, run: pip install ".[tflite]"'
            )
        nhwc = [[self._as_nhwc(call) for call in stream] for stream in streams]
        content, entry = program
        programs = {XNNPACK: program, PLAIN: (without_mediapipe(content), entry)}
        answers = (run_streams(each, nhwc, kernels) for kernels, each in programs.items())
        for feeds, *both in zip(streams, *answers, strict=True):
            if ran := [outputs for outputs in both if not isinstance(outputs, str)]:
                self._runs.append(_Run(feeds, ran[0], ran[-1]))
            else:
                self._failures.append(f"LiteRT does not run the file: {one_line(both[0])}")

    def _as_nhwc(self, call: list[Array]) -> list[Array]:
        return [
            array.transpose(0, 2, 3, 1).copy() if transposed else array
            for array, transposed in zip(call, self._transposed, strict=True)
        ]

    def _judge(self, model: Subject) -> Verdict:
        try:
            actual = self._run(model)
        except RunError as error:
            return Verdict(Outcome.DIFFERENT, f"onnxruntime fails where LiteRT runs: {error}")
        expected = [call for run in self._runs for call in run.expected]
        second = [call for run in self._runs for call in run.second]
        errors, faults = {}, []
        for index, (name, step) in enumerate(zip(self._outputs, self._steps, strict=True)):
            got, want, other = ([c[index] for c in calls] for calls in (actual, expected, second))
            distance = measure(got, want, other, step, self._settings)
            if distance.share is not None:
                errors[name] = distance.share
            if distance.fault:
                faults.append(f'"{name}" {distance.fault}')
        if faults:
            return Verdict(Outcome.DIFFERENT, faults[0], errors)
        if not errors:
            reason = "LiteRT gives only NaN, infinite or empty outputs; give other samples"
            return Verdict(Outcome.NOT_COMPARED, reason)
        return Verdict(Outcome.EQUAL, errors=errors)

    def _run(self, model: Subject) -> Calls:
        """Without optimizations, whose integer kernels depend on the processor."""
        provider, threads = self._settings.provider, self._settings.threads
        session = open_session(model.serialized, provider=provider, threads=threads)
        states, results = States(self._imported.graph), []
        for run in self._runs:
            stream = Stream(states, session.run)
            for call in run.feeds:
                outputs = stream.run(dict(zip(self._inputs, call, strict=True)))
                results.append([np.asarray(outputs[name]) for name in self._outputs])
        return results


def _entry(main: Subgraph, signature: Signature | None) -> Entry | None:
    """LiteRT reaches other subgraphs than the first only by a signature's key and aliases."""
    if signature is None or main.index == 0:
        return None

    def aliases(operands: list[Operand], known: dict[str, int]) -> list[str]:
        names = {index: alias for alias, index in known.items()}
        if any(operand.index not in names for operand in operands):
            raise ModelError(f'LiteRT cannot run "{signature.key}", which leaves a port unnamed')
        return [names[operand.index] for operand in operands]

    inputs = aliases(main.inputs, signature.inputs)
    return signature.key, inputs, aliases(main.outputs, signature.outputs)
