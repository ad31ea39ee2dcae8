"""The default optimizations get every trap right, without the help of verification."""

import pytest
from trap_files import TRAPS, load_trap
from trap_judge import judge

from graphmill.formats.onnx import from_proto, to_proto
from graphmill.passes import CommonOptimizations, Manager
from graphmill.runtime.verification import Outcome, Settings, verify_protos


@pytest.mark.parametrize("path", TRAPS, ids=lambda path: path.stem)
def test_optimized_trap_is_correct(path):
    trap = load_trap(path)
    model = from_proto(trap.model)
    manager = Manager()
    manager.register_pass(CommonOptimizations)
    manager.run_passes(model)
    result = to_proto(model)

    judge(trap, result)

    for samples in (trap.samples, ()):
        verdict = verify_protos(trap.model, result, Settings(), samples)
        assert verdict.outcome is Outcome.EQUAL, verdict.reason
