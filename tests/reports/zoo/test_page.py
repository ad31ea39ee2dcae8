from html.parser import HTMLParser

import pytest
from zoo_results import AWKWARD_TEXTS, built, failed, port, run, runs_full_of

from graphmill.reports.zoo import charts, page
from graphmill.reports.zoo.overview import Overview


class Parsed(HTMLParser):
    def __init__(self, result, previous=None, title="zoo"):
        super().__init__()
        self.tags, self.links, self.ids, self.texts = [], [], [], []
        self.feed(page.render_page(Overview(result, previous), title))
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, [name for name, _ in attrs]))
        self.links += [value for name, value in attrs if name in ("href", "src")]
        self.ids += [value for name, value in attrs if name == "id"]

    def handle_data(self, data):
        if not self.cdata_elem or self.cdata_elem == "title":
            self.texts.append(data)


def test_failures_then_changes_then_models():
    now = run(built(interface_after=[port("x", 1, 3)]), failed(stale=True), orphans=["old.onnx"])
    text = Parsed(now, run(built(), built("bad.onnx"))).text
    expected = [
        "1 of 2 models failed",
        "Nodes -50% 1,200 → 600",
        "bad.onnx new in this run stale: an earlier output stands it is empty",
        'interface a.onnx input "x": float32[N, 3] → float32[1, 3]',
        "a.onnx verified 1,200 → 600 -50% 9.00 → 8.50 MB 2.0e-7 1.2 s",
        "Erf 500 → 0 Gelu 0 → 50",
        "fold cached -200 250 ms fuse -400 500 ms",
        "y 2.0e-7",
        "Across the zoo",
        "old.onnx still there",
    ]
    positions = [text.index(part) for part in expected]
    assert positions == sorted(positions)


@pytest.mark.parametrize("text", AWKWARD_TEXTS)
def test_users_text_stays_text(text):
    awkward = Parsed(*runs_full_of(text), title=text)
    plain = Parsed(*runs_full_of("PLAIN"), title="PLAIN")
    assert awkward.tags == plain.tags
    assert awkward.text.count(text) == plain.text.count("PLAIN") > 20


def test_control_characters_are_spelt_out():
    assert r"a\u202eb\x00" in Parsed(run(built("a\u202eb\0"))).text


def test_a_large_zoo_says_what_it_left_out(monkeypatch):
    for name, bound in {"ROWS": 8, "DETAILS": 3, "ITEMS": 4}.items():
        monkeypatch.setattr(page, name, bound)
    parsed = Parsed(run(*(built(f"a{n}") for n in range(6)), *(failed(f"b{n}") for n in range(5))))
    tags = [tag for tag, _ in parsed.tags]
    assert (tags.count("tbody"), tags.count("details")) == (8, 3)
    for note in ("1 more left out", "The first 3 models have details", "3 models are left out"):
        assert note in parsed.text
    assert set(parsed.links) - {f"#{name}" for name in parsed.ids} == {"data:,"}


@pytest.mark.parametrize("sqnr", [None, 0, -1e6, float("inf"), float("-inf"), float("nan")])
def test_odd_figures(sqnr):
    layers = [{"name": str(n), "quantized": False, "noise": n} for n in (0, -1, float("inf"))]
    model = built(
        nodes_before=0,
        bytes_before=None,
        errors={"a": 0, "b": float("nan"), "c": float("inf")},
        low_precision={"precision": "int8", "sqnr": sqnr, "layers": layers},
    )
    assert "The model is ready" in Parsed(run(model)).text


def test_zoos_without_a_published_model():
    assert "1 of 1 model failed" in Parsed(run(failed())).text
    assert "The zoo has no models" in Parsed(run()).text


def test_the_bars():
    def lengths(chart):
        return [(bar.label, round(bar.first, 2), round(bar.second, 2)) for bar in chart.bars]

    assert lengths(charts.operators([built()])) == [
        ("Add", 1, 0.79),
        ("Erf", 0.71, 0),
        ("Gelu", 0, 0.07),
    ]
    passes = charts.passes_of_zoo([built(), built()])
    assert lengths(passes) == [("fuse", 1, 1), ("fold", 0.5, 0.5)]
    assert (passes.bars[0].text, passes.bars[0].second_text) == ("-800", "1.0 s")
    errors = charts.output_errors(built(errors={"a": 0, "b": 1e-3, "c": 1e-6}))
    assert lengths(errors) == [("b", 0.67, 0), ("c", 0.33, 0), ("a", 0, 0)]


def test_quick_passes_that_remove_nothing_share_a_bar():
    steps = [("a", 0.01, 1200), ("b", 1, 1200), ("c", 0.01, 1100), ("d", 0.02, 1100)]
    model = built(passes=[{"name": n, "seconds": s, "nodes_after": left} for n, s, left in steps])
    bars = charts.passes_of_model(model).bars
    assert [(bar.label, bar.text, bar.second_text) for bar in bars] == [
        ("b", "", "1.0 s"),
        ("c", "-100", "10 ms"),
        ("2 others", "", "30 ms"),
    ]
