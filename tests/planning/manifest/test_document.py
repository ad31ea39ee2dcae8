import pytest
from manifests import jobs_of, refusal

from graphmill.planning.manifest import document

TEXT = "version: 1\nmodels:\n  - source: a.onnx  # é\n    opset:\t17\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_encodings_and_line_ends(encoding, newline):
    text = TEXT.replace("\n", newline)
    assert jobs_of(text.encode(encoding))["a.onnx"].options.opset == 17
    assert refusal(f"{text}oops: 1".encode(encoding)).startswith("zoo.yaml:5: unknown key")


def test_the_option_decides_what_a_scalar_means():
    options = jobs_of("""\
        ---
        models:
          source: a.onnx
          verify: no
          rtol: 1e-3
          seed: 010
          keep: [no, 1e3, 010, "null", 12:30]
          outputs: on
          opset: ~
          input_shape:
            x: [1, null, N]
            y: 2,3
          dim: {batch: 1}
          passes: [hash, "a:b=1"]
        ---
        """)["a.onnx"].options
    assert (options.verify, options.rtol, options.seed, options.opset) == (False, 1e-3, 10, None)
    assert (options.keep, options.outputs) == (("no", "1e3", "010", "null", "12:30"), ("on",))
    assert (options.input_shape, options.dim) == (("x:1,?,N", "y:2,3"), ("batch=1",))
    assert options.passes == "hash,a:b=1"


def test_anchors_and_merge_keys():
    jobs = jobs_of("""\
        x-loose: &loose {rtol: 1, atol: 1}
        x-other: &other {rtol: 2, seed: 2}
        models:
          - &first {atol: 3, <<: [*loose, *other], source: a.onnx}
          - {<<: *first, source: b.onnx}
        """)
    assert [(j.options.rtol, j.options.atol, j.options.seed) for j in jobs.values()] == [
        (1, 3, 2)
    ] * 2


BOMB = "x-0: &x0 [a]\n" + "".join(f"x-{n + 1}: &x{n + 1} [{f'*x{n}, ' * 9}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("", 1, "no model is named"),
        ("version: 1\nmodels:\n", 2, "no model is named"),
        ("- a.onnx", 1, "it is a list"),
        ("future: 1\nversion: 2", 2, 'reads version 1, not "2"'),
        ("models: a.onnx\n\nmodels: b.onnx", 3, '"models" is already on line 1'),
        ("models:\n- rtol: 1\n  'rtol': 2", 3, "already on line 2"),
        ("models:\n\t- a.onnx", 2, "indent with spaces"),
        ("version: 1\nmodels:\xa0a.onnx", 2, "looks like a space"),
        ("version:\xa01\nmodels: a.onnx", 1, "looks like a space"),
        ("models:\n\xa0\xa0- a.onnx", 2, "looks like a space"),
        ("version: 1\nmodels:a.onnx", 2, "with the space"),
        ("```yaml\nmodels: a.onnx\n```", 1, "fence"),
        ('defaults: {verify: ""}', 1, "verify is empty"),
        ("models:\n- *.onnx", 2, "put a glob in quotes"),
        ("models:\n- **/a.onnx", 2, "put a glob in quotes"),
        ('models:\n- "C:\\models"', 2, 'write paths with "/"'),
        ('models:\n- "a.onnx\n- b.onnx\n', 2, "end of stream"),
        ("models: [a.onnx\nversion: 1\n", 1, "expected ','"),
        ("models: a.onnx\n---\nmodels: b.onnx", 3, "one document"),
        ("models: !include more.yaml", 1, "no tags"),
        ("x-a: &loose 1\nmodels: *lose", 2, 'did you mean "loose"'),
        ("models: &m [*m]", 1, "no anchor"),
        ("x-a: &a\n  rtoll: 1\nmodels: {<<: *a}", 2, 'did you mean "rtol"'),
        ("models: {<<: a}", 1, 'what "<<" merges'),
        ("? [a]\n: b", 1, "a key should be text"),
        ('models: "a\\0"', 1, "null character"),
        ("# é\n\nmodels: \x07", 3, "allows no character"),
        (b"\n# caf\xe9", 2, "not UTF-8"),
        pytest.param("[" * 200_000, 1, "nest", id="deep"),
        pytest.param(
            "x-0: &x0 a\n" + "".join(f"x-{n + 1}: &x{n + 1} [*x{n}]\n" for n in range(2000)),
            33,
            "nested too deeply",
            id="deep by aliases",
        ),
        pytest.param(BOMB, 8, "over 5,000,000 values", id="aliases"),
    ],
)
def test_what_is_no_manifest(text, line, message):
    error = refusal(text)
    assert error.startswith(f"zoo.yaml:{line}: ") and message in error


def test_a_tag_that_is_no_text():
    assert "no tags" in refusal("models: !<%c0%80> a.onnx")


def test_control_codes_in_a_value_are_shown_escaped():
    error = refusal('models: {source: a.onnx, passes: "a\\nb\\e[2J", samples: "a\\nb\\e[2J"}')
    assert error.isprintable() and r"a\nb\x1b[2J" in error


def test_a_huge_file_is_not_read(monkeypatch):
    monkeypatch.setattr(document, "_MAX_BYTES", 1 << 20)
    assert "is over 1 MiB" in refusal(b"\0" * (2 << 20))
