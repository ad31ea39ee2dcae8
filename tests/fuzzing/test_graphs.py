"""The random graphs find nothing in graphmill, and do find the faults that are planted."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from fuzzing.graphs import checks
from fuzzing.graphs.cases import Case
from fuzzing.graphs.motifs import motifs
from fuzzing.graphs.search import Plan, Tally, examine
from graphmill.testing import parse_proto

ROOT = Path(__file__).parents[2]
FAMILIES = sorted({motif.name.partition(".")[0] for motif in motifs()})
X = np.array([[0.3, -1.7, 2.9]], np.float32)


def search(folder, family, count):
    plan, total = Plan((family,), folder, shrink_seconds=0, hang_seconds=600), Tally()
    for number in range(count):
        total.add(examine(plan, f"quick/{number}", set(total.findings), folder / "pending"))
    return total


def case_of(nodes):
    return Case(parse_proto(f"g (float[1,3] x) => (float[?,?] y) {{ {nodes} }}"), [{"x": X}])


@pytest.mark.parametrize("family", FAMILIES)
def test_a_few_graphs_of_each_family(tmp_path, family):
    tally = search(tmp_path, family, 6)
    assert len(tally.graphs) >= 3 and tally.fired and not tally.findings


@pytest.mark.slow
def test_a_thousand_graphs(tmp_path):
    command = [sys.executable, "-m", "fuzzing.graphs", "--jobs", "2", "--findings", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=1800)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "1000 distinct graphs" in done.stdout


@pytest.mark.parametrize(
    ("result", "kind"),
    [
        ("c = Constant<value_float = 1.00001>() t = Tanh(x) y = Mul(t, c)", "wrong"),
        ("t = Tanh(x) y = Transpose(t)", "wrong"),
        ("y = Tanh<alpha = 1>(x)", "invalid"),
        ("t = Tanh(x) y = Identity(t)", "unsettled"),
    ],
)
def test_a_faulty_result_is_told_by_its_kind(monkeypatch, result, kind):
    results, export = [case_of(result).model], checks.to_proto
    monkeypatch.setattr(checks, "to_proto", lambda m: results.pop() if results else export(m))
    monkeypatch.setattr(checks, "_check_shapes", lambda *_: None)
    assert checks.check(case_of("y = Tanh(x)")).kind == kind


def test_other_bytes_in_a_second_process_are_a_fault(monkeypatch):
    assert not checks.check(case_of("y = Tanh(x)")).fault
    monkeypatch.setattr(checks, "optimize_elsewhere", lambda *_: b"other")
    assert checks.check(case_of("y = Tanh(x)")).kind == "unsteady"


def test_a_wrong_rule_is_found_and_can_be_replayed(tmp_path, monkeypatch):
    """The planted rule takes every Transpose for one that moves nothing."""
    optimize = checks.optimize

    def wrongly(model, options):
        for node in model.nodes():
            if node.op == "Transpose" and node.operands[0].rank:
                node.set_attr("perm", list(range(node.operands[0].rank)))
        return optimize(model, options)

    monkeypatch.setattr(checks, "optimize", wrongly)
    assert search(tmp_path, "transpose", 4).findings
    case = Case.parse(next(tmp_path.glob("*.onnxtxt")).read_text(encoding="utf-8"))
    onnx.checker.check_model(case.model)
    assert checks.check(case).fault
    monkeypatch.undo()
    assert not checks.check(case).fault
