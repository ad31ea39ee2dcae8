import json

import onnx
import pandas as pd

from graphmill import optimize_model
from graphmill.testing import parse_proto

TEXT = """g (float[N,4] x) => (float[N,4] y, int64[2,?] at) {
    a = Relu(x)  ["<last>"] y = Exp(a)  at = NonZero(y)
}"""


def test_inspect_says_which_sizes_its_peak_assumes(workplace, run, tmp_path):
    onnx.save(parse_proto(TEXT), tmp_path / "a.onnx")
    line = 'Peak memory 32 B at "<last>", for N=1 (without 1 value of unknown size)'
    assert line in run("inspect a.onnx")[1]
    memory = json.loads(run("inspect a.onnx --dim N=3 --json")[1])["activations"]
    assert memory == {"peak_bytes": 96, "peak_node": "<last>", "assumed": {}, "unsized": 1}


def test_the_report_has_the_peak_also_of_a_model_that_is_up_to_date(workplace, run, tmp_path):
    onnx.save(parse_proto(TEXT), tmp_path / "zoo/a.onnx")
    assert run("optimize zoo out --direct")[0] == 0
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "32 B at &#34;&lt;last&gt;&#34;, for N=1" in page
    table = pd.read_parquet(tmp_path / "out/.graphmill/tables/models")
    row = table[["peak_bytes", "peak_assumed", "peak_unsized"]].iloc[0].tolist()
    assert row == [32, '{"N": 1}', 1]
    [model] = json.loads(run("optimize zoo out --direct --json")[1])["models"]
    assert (model["status"], model["activations"]["peak_bytes"]) == ("up-to-date", 32)


def test_a_peak_that_no_table_holds_is_left_out():
    shape = f"float[{2**31},{2**31}]"
    text = f"g ({shape} x) => ({shape} y) {{ y = Relu(x) }}"
    _, result = optimize_model(parse_proto(text), verify=False)
    assert (result.status, result.activations) == ("unverified", None)


def test_a_long_plan_is_cut_short_in_the_terminal_only(workplace, run, tmp_path):
    chain = " ".join(f"v{i + 1} = Relu(v{i})" for i in range(99))
    onnx.save(parse_proto(f"g (float[4] v0) => (float[4] v99) {{ {chain} }}"), tmp_path / "a.onnx")
    line = "optimize a.onnx b.onnx --direct --passes assign-registers"
    text = " ".join("".join(run(line)[1:]).split())
    assert "32 bytes are live at the peak" in text and "--json has the plan" in text
    assert '"v99"' not in text and '"v99"' in run(f"{line} --json")[1]
