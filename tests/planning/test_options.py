from pathlib import Path

import pytest

from graphmill.planning.errors import UsageError
from graphmill.planning.home import cache_folder, history_folder
from graphmill.planning.options import Options, override


def test_names_split_at_commas_and_globs_do_not():
    options = Options(disable=["c, a", "b,", "a"], enable="x,y", only="a,b*")
    assert (options.disable, options.enable) == (("a", "b", "c"), ("x", "y"))
    assert options.only == ("a,b*",)


def test_overrides_keep_the_other_fields():
    assert override(Options(seed=3, jobs=1), {"jobs": 2}) == Options(seed=3, jobs=2)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"jobs": 0}, "jobs is 0, but it should be greater than or equal to 1"),
        ({"verfy": False}, 'unknown option "verfy"; did you mean "verify"?'),
    ],
)
def test_a_bad_option_is_one_line(values, message):
    with pytest.raises(UsageError) as caught:
        override(None, values)
    assert str(caught.value) == message


def test_the_history_lies_apart_from_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHMILL_HOME", str(tmp_path))
    assert cache_folder(Options()) == tmp_path / "cache" / "graphmill-1"
    assert history_folder() == tmp_path / "history"
    assert cache_folder(Options(cache_dir="here")) == Path.cwd() / "here" / "graphmill-1"


def test_fp32_is_the_same_as_no_precision():
    assert override(Options(precision="int8"), {"precision": "fp32"}) == Options()
