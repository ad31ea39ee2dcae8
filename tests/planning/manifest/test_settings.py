import pytest
from manifests import jobs_of, plan_of, refusal

from graphmill.planning.options import Options, override
from graphmill.planning.plan import make_plan

LAYERS = """\
    defaults: {rtol: 1, atol: 1, seed: 1, opset: 17, disable: x, jobs: 3}
    models:
      - source: a.onnx
        atol: 2
        seed: 2
        disable: y
        variants: {v: {seed: 3, opset: null}}
    """


def test_the_nearest_setting_wins_and_flags_win_over_all():
    plan = plan_of(LAYERS)
    options = plan.jobs[0].options
    assert (options.rtol, options.atol, options.seed, options.opset) == (1, 2, 3, None)
    assert (options.disable, plan.options.jobs) == (("y",), 3)
    plan = plan_of(LAYERS, seed=0, rtol=5, jobs=1)
    assert (plan.jobs[0].options.seed, plan.jobs[0].options.rtol, plan.options.jobs) == (0, 5, 1)
    assert make_plan("zoo.yaml", "out", plan.options).jobs == plan.jobs


@pytest.mark.parametrize(("flags", "seed"), [({}, 3), ({"seed": 0}, 0), ({"seed": 7}, 7)])
def test_what_was_given_survives_as_a_parameter_with_every_field(flags, seed):
    plan_of(LAYERS)
    stored = override(None, flags, over_manifest=True).model_dump_json()
    (job,) = make_plan("zoo.yaml", "out", Options.model_validate_json(stored)).jobs
    assert (job.options.seed, job.options.rtol) == (seed, 1)


def test_fields_of_options_count_as_given_like_keywords():
    options = override(Options(seed=0), {"verify": True}, over_manifest=True)
    assert options.given == ("seed", "verify")
    assert override(options, {"opset": None}, over_manifest=True).given == (
        "opset",
        "seed",
        "verify",
    )


def test_options_of_low_precision_reach_the_variants_that_they_apply_to(zoo):
    text = """\
        defaults: {symmetric: yes}
        models: {source: a.onnx, calibration: data, variants: [fp32, fp16, int8]}
        """
    jobs = jobs_of(text, min_sqnr=30).values()
    assert [(j.options.symmetric, j.options.min_sqnr, len(j.calibration)) for j in jobs] == [
        (False, None, 0),
        (False, 30, 1),
        (True, 30, 1),
    ]
    assert refusal("models: a.onnx", min_sqnr=30).startswith("--min-sqnr has no effect")


def test_a_variant_keeps_the_precision_that_it_is_named_for():
    text = (
        "models: [{source: a.onnx, variants: fp16}, {source: b.onnx, precision: int8, form: qdq}]"
    )
    assert [job.options.precision for job in jobs_of(text, precision="fp32").values()] == [
        "fp16",
        None,
    ]


def test_switching_verification_off_overrides_strict():
    text = "defaults: {strict: true}\nmodels: [a.onnx, {source: b.onnx, verify: false}]"
    assert [job.options.strict for job in jobs_of(text).values()] == [True, False]
    assert [job.options.strict for job in jobs_of(text, verify=False).values()] == [False, False]


def test_only_a_name_written_for_one_model_has_to_be_in_it():
    jobs = jobs_of("""\
        defaults: {dim: N=1}
        models: [{source: a.onnx, dim: N=2}, b.onnx, {source: v, dim: N=2}]
        """)
    assert [job.alone for job in jobs.values()] == [True, False, False, False]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("precison: int8", 'unknown key "precison"; did you mean "precision"?'),
        ("min-sqnr: 3", 'did you mean "min_sqnr"?'),
        ("Variants: []", 'did you mean "variants"?'),
        ("zzz: 1", "use an option, or source, output"),
        ("options: {rtol: 1}", "directly"),
        ("jobs: 2", 'move it under "defaults"'),
        ("force: true", "give it with the command"),
        ("opset: 1.5", "opset is 1.5, but it should be a valid integer"),
        ("rtol: -1", "greater than or equal to 0"),
        ("precision: int9", 'did you mean "int8"?'),
        ("input_shape: {x: {y: 1}}", "input_shape"),
        ("dim: {batch: }", "neither a size nor a name"),
        ("enable: {a: b}", "it should be a list"),
        ("keep: [[a]]", "should be a valid string"),
        ("samples: nowhere", "which is no folder"),
        ("samples: [a, b]", "should be text"),
        ("min_sqnr: 3", "min_sqnr has no effect, since no model under it has a precision"),
        ("strict: true\n  verify: false", "verification is off"),
    ],
)
def test_a_wrong_option_is_refused_with_its_line(setting, message):
    error = refusal(f"models:\n- source: a.onnx\n  {setting}\n")
    assert error.startswith("zoo.yaml:3: ") and message in error


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("default: {}", 'did you mean "defaults"?'),
        ("rtol: 1", 'belongs under "defaults"'),
        ("defaults: {output: x}", "belongs in an entry"),
        ("defaults: {rtol: x}", "valid number"),
    ],
)
def test_a_wrong_default_is_refused_even_if_it_is_overridden(text, message):
    error = refusal(f"{text}\nmodels: {{source: a.onnx, rtol: 1}}")
    assert error.startswith("zoo.yaml:1: ") and message in error
