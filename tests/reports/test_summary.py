import re
from pathlib import Path

import pytest
from rich.cells import cell_len

from graphmill.planning.plan import Plan
from graphmill.planning.results import ModelResult, PassResult, ZooResult
from graphmill.reports.progress import show_progress
from graphmill.reports.summary import print_summary
from graphmill.reports.terminal import Terminal

LONG_NAME = "speech/" + "very-long-" * 6 + "name.onnx"
LONG_REASON = "the cause is " + "rather long " * 12 + "indeed"


def model(name="a.onnx", status="verified", **fields):
    fields |= {"nodes_before": 1200, "nodes_after": 600}
    fields |= {"bytes_before": 9_000_000, "bytes_after": 8_500_000}
    return ModelResult(name=name, status=status, max_error=2e-7, seconds=1.25, **fields)


@pytest.fixture
def screen(monkeypatch, capsys):
    """Makes a Terminal of 80 columns, and reads what it has shown."""
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("TERM", "xterm")

    def show(*models, tty=False):
        monkeypatch.setenv("TTY_COMPATIBLE", str(int(tty)))
        print_summary(Terminal(), ZooResult(models=list(models), seconds=2))
        return re.sub(r"\x1b\[[0-9;]*m", "", capsys.readouterr().out)

    return show


def test_the_table(screen):
    failed = ModelResult(name="c.onnx", status="failed", reason="c.onnx is empty")
    assert screen(model(warnings=["odd"]), model("b.onnx", "up-to-date"), failed) == (
        "Model        Nodes            Size   Error   Time  Status\n"
        "a.onnx  1200 → 600  9.00 → 8.50 MB  2.0e-7  1.2 s  verified\n"
        "b.onnx  1200 → 600  9.00 → 8.50 MB  2.0e-7      -  up-to-date\n"
        "c.onnx           -               -       -  0.0 s  failed\n"
        "\n"
        "warning: a.onnx: odd\n"
        "failed: c.onnx is empty\n"
        "\n"
        "1 verified, 1 up-to-date, 1 failed in 2.0 s. Nodes 2400 → 1200 (-50%), size -5.6%.\n"
    )


def test_a_pipe_gets_one_whole_line_for_each_model_and_reason(screen):
    lines = screen(model(LONG_NAME, "unverified", reason=LONG_REASON), model()).splitlines()
    assert re.fullmatch(f"{LONG_NAME} .* unverified", lines[1])
    assert f"unverified: {LONG_NAME}: {LONG_REASON}" in lines


def test_a_terminal_gets_everything_within_its_width(screen):
    text = screen(model(LONG_NAME, "unverified", reason=LONG_REASON), model("模型.onnx"), tty=True)
    assert max(map(cell_len, text.splitlines())) <= 80
    assert LONG_NAME in text.splitlines()
    assert LONG_REASON in " ".join(text.split())


@pytest.mark.parametrize("tty", [False, True])
def test_names_stay_text(screen, tty):
    text = screen(model("[red]x[/] :smile:"), model("\x1b[2J\n", warnings=["[b]"]), tty=tty)
    assert "[red]x[/] :smile:" in text
    assert "warning: \\x1b[2J\\n: [b]" in text


def test_a_single_model_shows_its_operators_and_what_passes_report(screen):
    lines = screen(
        model(
            operators_before={"Add": 2, "MatMul": 2, "Relu": 1},
            operators_after={"Gemm": 2, "Relu": 1},
            passes=[PassResult(name="hash", results={"digest": "abc"})],
        )
    ).splitlines()
    assert [line.split() for line in lines[1:5]] == [
        ["Add", "2", "0", "-2"],
        ["MatMul", "2", "0", "-2"],
        ["Relu", "1", "1"],
        ["Gemm", "0", "2", "+2"],
    ]
    assert "hash: a.onnx: digest = abc" in lines


def test_what_holds_for_every_model_is_said_once(screen):
    text = screen(*(model(name, "unverified", reason="not asked for") for name in "abc"))
    assert re.findall(".*not asked for", text) == ["unverified: every model: not asked for"]


@pytest.mark.parametrize(
    ("tty", "expected"), [(0, "[1/1] [b].onnx: failed in 1.2 s"), (1, "1 of 1 model done")]
)
def test_progress_goes_to_standard_error(screen, monkeypatch, capsys, tty, expected):
    monkeypatch.setenv("TTY_COMPATIBLE", str(tty))
    with show_progress(Terminal(stderr=True), Plan("", Path(), Path())) as listener:
        listener.started("[b].onnx")
        listener.stepped("[b].onnx", "[/]")
        listener.finished(model("old.onnx", "up-to-date"))
        listener.finished(model("[b].onnx", "failed"))
    shown = capsys.readouterr()
    assert (shown.out, expected in shown.err) == ("", True)


def test_a_model_in_a_folder_is_named_once(screen):
    failed = ModelResult(name="nlp/c.onnx", status="failed", reason="c.onnx is empty")
    assert "\nfailed: nlp/c.onnx is empty\n" in screen(failed)


def test_a_result_in_words_replaces_its_json(screen):
    step = PassResult(name="count", results={"n": [1, 2]}, summaries={"n": "two things"})
    assert "\ncount: a.onnx: two things\n" in screen(model(passes=[step]))


def test_a_long_result_is_cut_short(screen):
    text = screen(model(passes=[PassResult(name="count", results={"n": [*range(999)]})]))
    assert "n = [0, 1, 2" in text and "(--json has it all)" in text and "998" not in text


def test_models_share_the_line_of_a_warning(screen):
    text = screen(model("a", warnings=["odd"]), model("b"), model("c", warnings=["odd"]))
    assert re.findall(".*odd", text) == ["warning: a, c: odd"]


def test_models_share_the_line_of_a_reason_for_floats(screen):
    def lowered(name, *reasons):
        kernels = [{"name": "n", "kernel": "Conv", "integer": False, "reason": r} for r in reasons]
        return model(name, low_precision={"precision": "int8", "kernels": kernels})

    text = screen(lowered("a", "head", "tied", "tied"), lowered("b", "head", "head"))
    assert re.findall("float: (.*)", text) == [
        "3 layers of 2 models: head",
        "a: n and 1 more: tied",
    ]
