from pathlib import Path

import pytest
from manifests import jobs_of, plan_of, refusal
from zoo_files import build, stale, write

from graphmill.planning.data_names import data_file_names


@pytest.mark.parametrize(
    ("models", "expected"),
    [
        ("a.onnx", ["a.onnx"]),
        ("[./b.onnx, v/../a.onnx]", ["b.onnx", "a.onnx"]),
        ("v", ["v/c.onnx", "v/deep/d.onnx"]),
        ("'*.onnx'", ["a.onnx", "b.onnx"]),
        ("'*/*.onnx'", ["v/c.onnx"]),
        ("v/d*", ["v/deep/d.onnx"]),
        ("'**/*.onnx'", ["a.onnx", "b.onnx", "v/c.onnx"]),
        ("'**/deep/**'", ["v/deep/d.onnx"]),
        ("../zoo/v/deep/d.ONNX", ["d.onnx"]),
        ("../zoo/v", ["c.onnx", "deep/d.onnx"]),
        ("{source: [a.onnx, '[ab].onnx']}", ["a.onnx", "b.onnx"]),
        ("{source: ., exclude: [a, v/deep]}", ["b.onnx", "v/c.onnx"]),
        ("{source: v, exclude: deep}", ["v/c.onnx"]),
        ("{source: v, output: .}", ["c.onnx", "deep/d.onnx"]),
        ("{source: v/c.onnx, output: x/}", ["x/c.onnx"]),
        ("{source: v/c.onnx, output: ./x/y.onnx}", ["x/y.onnx"]),
        ("{source: a.onnx, variants: [float, fp16]}", ["a.float.onnx", "a.fp16.onnx"]),
        (
            "{source: a.onnx, variants: [fp32: {output: '{name}.onnx'},"
            " q: {output: 'q/{name}.onnx'}]}",
            ["a.onnx", "q/a.onnx"],
        ),
    ],
)
def test_sources_and_their_outputs(zoo, models, expected):
    jobs = jobs_of(f"models: {models}")
    assert list(jobs) == expected
    assert all(
        job.target == zoo / "out" / name and job.source.is_file() for name, job in jobs.items()
    )


def test_paths_start_at_the_manifest_or_at_home(zoo, tmp_path, monkeypatch):
    write(tmp_path / "user", {"m/h.onnx": b"", "s/1.npz": b""})
    text = "models: [{source: a.onnx, samples: data}, {source: ~/m, samples: ~/s}]"
    assert [(job.source, *job.samples) for job in jobs_of(text).values()] == [
        (zoo / "a.onnx", zoo / "data/0.npz"),
        (tmp_path / "user/m/h.onnx", tmp_path / "user/s/1.npz"),
    ]
    monkeypatch.chdir(tmp_path)
    assert stale("zoo/zoo.yaml", "out") == ["a.onnx", "h.onnx"]


def test_a_name_that_looks_like_a_glob_is_its_file(zoo):
    write(zoo, {"[a].onnx": b"", "[v]/f.onnx": b""})
    assert list(jobs_of("models: ['[a].onnx', '[v]/*']")) == ["[a].onnx", "[v]/f.onnx"]


def test_outputs_inside_the_zoo_never_become_sources(zoo):
    text = "models: ['**/*.onnx', {source: '*/*.onnx', output: again}]"
    names = list(jobs_of(text))
    for job in plan_of(text).stale:
        build(job)
    plan = plan_of(text)
    assert ([job.name for job in plan.jobs], plan.stale) == (names, [])


def test_an_edit_rebuilds_only_what_it_changes():
    for job in plan_of("models: [a.onnx, b.onnx]").stale:
        build(job)
    plan = plan_of("models: [{source: b.onnx, opset: 17}, {source: a.onnx, known_failure: x}]")
    assert plan.reasons == {"b.onnx": "the option opset changed"}


def test_selecting_variants():
    text = "defaults: {variants: [fp32, fp16]}\nmodels: [a.onnx, {source: b.onnx, variants: []}]"
    assert list(jobs_of(text, only=["a"])) == ["a.fp32.onnx", "a.fp16.onnx"]
    plan = plan_of(text, only=["*.fp16", "b"])
    assert [job.name for job in plan.jobs] == ["a.fp16.onnx", "b.onnx"]
    assert plan.targets == {"a.fp32.onnx", "a.fp16.onnx", "b.onnx"}
    assert 'did you mean "a.fp16"' in refusal(text, only=["b", "a.pf16"])


def test_known_failures():
    jobs = jobs_of("""\
        models:
          - source: a.onnx
            known_failure: a custom operator
            variants: {fp32: {known_failure: no}, fp16: }
          - {source: b.onnx, known_failure: true}
        """)
    reasons = [job.known_failure for job in jobs.values()]
    assert reasons == [None, "a custom operator", "no reason is given"]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("bb.onnx", 'does not exist; did you mean "b.onnx"?'),
        ("C:\\zoo\\a.onnx", "no drive letters"),
        ('"v\\b.onnx"', 'write paths with "/"'),
        ("$MODELS/x.onnx", "does not expand variables"),
        ("v/x*.onnx", "matches no .onnx, .gmill, .tflite or .circle file"),
        ("data", "matches no .onnx, .gmill, .tflite or .circle file"),
        ("zoo.yaml", "cannot include another"),
        ("", "a source should be text, but it is empty"),
        ("{source: []}", "a source should be text"),
        ("b.onnx: {rtol: 1}", 'start each entry with "- source:"'),
        ("{source: b.onnx, output: x/.onnx}", "has no name"),
        ("{rtol: 1}", 'needs a "source"'),
        ("{path: b.onnx}", 'did you mean "source"?'),
        ("{source: v, exclude: '*'}", "leaves none"),
        ("'*.onnx'", '"a.onnx" is also written by zoo.yaml:2'),
        ("{source: b.onnx, output: A.onnx}", 'also written as "a.onnx" by zoo.yaml:2'),
        ("{source: b.onnx, output: a.onnx/b.onnx}", "is the output of zoo.yaml:2"),
        ("{source: v, output: one.onnx}", "there are several models"),
        ("{source: b.onnx, output: x/../../b.onnx}", "inside the destination"),
        ("{source: b.onnx, output: /b.onnx}", "inside the destination"),
        ("{source: b.onnx, output: 'C:b.onnx'}", "inside the destination"),
        ("{source: b.onnx, output: ..\\b.onnx}", "inside the destination"),
        ("{source: b.onnx, output: .graphmill}", "graphmill's own"),
        ("{source: b.onnx, outputs: x.onnx}", 'did you mean "output"?'),
        ("{source: b.onnx, variants: [fp61]}", 'did you mean "fp16"?'),
        ("{source: b.onnx, variants: {in8: }}", 'did you mean "int8"?'),
        ("{source: b.onnx, variants: [fp16, fp16]}", "listed twice"),
        ("{source: b.onnx, variants: {../x: }}", "cannot be one"),
        ("{source: b.onnx, variants: {x: {output: '../{name}.onnx'}}}", "inside the destination"),
        ("{source: b.onnx, variants: {x: {output: '{stem}.onnx'}}}", "is a file such as"),
    ],
)
def test_a_wrong_entry_is_refused_even_if_it_is_not_selected(entry, message):
    error = refusal(f"models:\n- a.onnx\n- {entry}\n", only=["a"])
    assert error.startswith("zoo.yaml:3: ") and message in error


@pytest.mark.parametrize(
    ("models", "destination", "message"),
    [
        ("a.onnx", ".", "would overwrite the source"),
        ("a.onnx", "b.onnx", "is a file"),
        ("{source: '*.onnx', variants: fp16}", ".", "would be one of these sources"),
        ("{source: ., exclude: b, variants: {x: {output: c.onnx}}}", "v", "is a source"),
    ],
)
def test_a_destination_among_the_sources(models, destination, message):
    assert message in refusal(f"models: {models}", destination)
    assert not Path(destination, ".graphmill").exists()


@pytest.mark.parametrize(
    ("models", "expected"),
    [
        ("{source: a.onnx, output: renamed.onnx}", ["w"]),
        ("{source: a.onnx, variants: [fp32, fp16]}", ["a.fp32.onnx.data", "a.fp16.onnx.data"]),
        ("{source: [a.onnx, v/c.onnx], output: .}", ["a.onnx.data", "c.onnx.data"]),
    ],
)
def test_outputs_never_contend_for_the_name_of_external_data(zoo, models, expected):
    write(zoo, {"w": b"1", "v/w": b"2"})
    jobs = jobs_of(f"models: {models}").values()
    assert [data_file_names(job, ["w"])["w"] for job in jobs] == expected
