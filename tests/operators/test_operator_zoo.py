"""ONNX's operator tests through the whole pipeline, with verification off.

`pytest -m slow -s tests/operators` prints the counts of docs/evidence.md.
"""

import zlib
from collections import Counter
from dataclasses import replace

import pytest
from operator_cases import operator_cases
from operator_judge import (
    check_form,
    check_outputs,
    in_reference,
    in_runtime,
    is_evaluated,
    runnable,
)

from fuzzing.judge import Fault
from graphmill import ModelError, optimize_model

pytestmark = pytest.mark.slow

_NEWEST = 28
_WAYS_DOWN = ((21, 17, 12, 10, 7), (24, 18, 13, 11, 9))
"""Between them, they end on both sides of 11, 13 and 18, where most operators changed."""


@pytest.fixture(scope="module")
def forms():
    """Each case, with the form of it for which onnxruntime gives the expected outputs, or None."""
    return [(case, runnable(case)) for case in operator_cases()]


class Tally:
    def __init__(self):
        self.counts, self.faults = Counter(), []

    def judge(self, label, case, load=in_runtime, opset=None):
        """The result and its report, or None after a refusal or a fault."""
        try:
            result, report = optimize_model(case.model, opset=opset, verify=False)
            if report.disabled_rules:
                raise Fault(f"crash: {report.warnings[0]}")
            check_form(case, result)
            if opset and replace(case, model=result).opset != opset:
                raise Fault("wrong: another opset")
            if load:
                check_outputs(case, result, load)
        except Exception as error:
            refusal = f"cannot convert to opset {opset}: "
            if isinstance(error, ModelError) and str(error).startswith(refusal):
                self.counts[f"{label}: refused"] += 1
            else:
                self.faults.append(f"{case.name}, {label}: {error!r}")
            return None
        self.counts[f"{label}: right"] += 1
        return result, report

    def conclude(self):
        print("", *(f"{count:6} {what}" for what, count in sorted(self.counts.items())), sep="\n")
        print(f"{len(self.faults):6} faults")
        assert not self.faults, "\n".join(self.faults)


def test_cases_as_they_are(forms):
    tally = Tally()
    for case, form in forms:
        if form:
            tally.judge("as given" if form is case else "under an older opset", form)
    tally.conclude()
    assert tally.counts["as given: right"] > len(forms) * 3 / 4


def test_cases_with_their_inputs_as_initializers(forms):
    tally = Tally()
    for case in (form.with_constants() for _, form in forms if form):
        if not (outcome := tally.judge("constant", case)):
            continue
        report = outcome[1]
        if not report.nodes_after:
            tally.counts["no node is left"] += 1
        elif case.feeds:
            tally.counts["nodes stay: an input is a sequence or an optional"] += 1
        else:
            declined = report.rules["constant-folding"].declined
            tally.counts[f"nodes stay: {declined[0].reason}"] += 1
    tally.conclude()
    assert tally.counts["no node is left"] > 0.9 * tally.counts["constant: right"]


def test_cases_that_the_runtime_lacks_or_gets_wrong(forms):
    """Verification could not protect these either. Most are of an opset that is too new for it."""
    tally = Tally()
    for case in (case for case, form in forms if form is not case):
        load = in_reference if is_evaluated(case) else None
        label = "in the reference evaluator" if load else "only checker and interface"
        tally.judge(label, case, load)
        if case.opset > _NEWEST:
            tally.judge(f"{label}, at opset {_NEWEST}", case, load, _NEWEST)
    tally.conclude()
    assert tally.counts["in the reference evaluator: right"] > 0


def test_cases_at_other_opsets(forms):
    """A refusal is allowed, a wrong result is not. The lowest result goes up again."""
    tally = Tally()
    for case in (form for _, form in forms if form and "_expanded" not in form.name):
        has_constants, way = divmod(zlib.crc32(case.name.encode()) % 4, 2)
        case = case.with_constants(first=1) if has_constants else case
        lowest = None
        for opset in (_NEWEST, *_WAYS_DOWN[way]) if case.opset else ():
            if opset == case.opset:
                continue
            is_down = opset < case.opset
            outcome = tally.judge(f"{'down' if is_down else 'up'} to {opset:2}", case, opset=opset)
            if is_down and not outcome:
                break
            lowest = outcome[0] if is_down else lowest
        if lowest and (old := replace(case, model=lowest)).opset < 21:
            tally.judge("up again to 21", old, opset=21)
    tally.conclude()
    refused = sum(count for what, count in tally.counts.items() if what.endswith("refused"))
    assert refused < tally.counts.total() / 5
