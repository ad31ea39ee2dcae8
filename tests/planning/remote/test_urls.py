import sys

import pytest
from remote_builds import MODEL, plan

from graphmill.planning.errors import UsageError
from graphmill.planning.options import Options, override
from graphmill.planning.remote.catalogue import Search
from graphmill.planning.remote.urls import is_url, parse_url


@pytest.mark.parametrize(
    ("text", "root", "path"),
    [
        ("s3://bucket", "bucket", ""),
        ("S3://bucket/a b/[x]#1%20@2.onnx", "bucket", "a b/[x]#1%20@2.onnx"),
        ("s3://bucket/day=1/m?.onnx", "bucket", "day=1/m?.onnx"),
        ("hf://acme/zoo/", "acme/zoo", ""),
        ("hf://acme/zoo@v1.0/onnx/a.onnx", "acme/zoo@v1.0", "onnx/a.onnx"),
        ("hf://acme/zoo@refs/pr/3/a.onnx", "acme/zoo@refs/pr/3", "a.onnx"),
        ("hf://datasets/acme/samples@a%2Fb/x", "datasets/acme/samples@a%2Fb", "x"),
    ],
)
def test_a_url_has_a_root_and_a_path(text, root, path):
    assert parse_url(text)[1:] == (root, path)


@pytest.mark.parametrize("text", ["zoo", "C://models", "./s3://x", "/s3://x"])
def test_a_path_is_no_url(text):
    assert not is_url(text)


@pytest.mark.parametrize(
    "url",
    [
        "s3://id:SECRET@bucket/a.onnx",
        "s3://id:SEC/SECRET@bucket/a.onnx",
        "s3://bucket/a.onnx?X-Amz-Signature=SECRET",
        "hf://SECRET@acme/zoo/a.onnx",
        "hf://acme/zoo/a.onnx?token=SECRET",
        "https://me:SECRET@127.0.0.1/a.onnx",
        "s3://bucket/../SECRET.onnx",
        "hf://SECRET",
    ],
)
def test_a_wrong_url_is_refused_without_being_repeated(url, tmp_path):
    (manifest := tmp_path / "zoo.yaml").write_text(f"models: ['{url}']")
    for attempt in (
        lambda: plan(url, tmp_path),
        lambda: plan(tmp_path, url),
        lambda: plan(manifest, tmp_path / "out"),
        lambda: override(None, {"samples": url}),
    ):
        with pytest.raises(UsageError, match="URL") as refused:
            attempt()
        assert "SECRET" not in str(refused.value)


def test_options_keep_a_url_whole(tmp_path):
    for place, kept in (("s3://bucket/x/", "s3://bucket/x"), (str(tmp_path), tmp_path)):
        options = Options(samples=place)
        assert Options.model_validate_json(options.model_dump_json()).samples == kept


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("zoo", {"a", "x/b", "x/y/c"}),
        ("zoo/*.onnx", {"a"}),
        ("zoo/*/*.onnx", {"x/b"}),
        ("zoo/**/[ac].onnx", {"a", "x/y/c"}),
        ("zo", set()),
    ],
)
def test_globs_are_those_of_a_manifest(pattern, found):
    search, names = Search(f"s3://bucket/{pattern}"), ("a", "x/b", "x/y/c", ".x/d", "x/.e")
    assert {name for name in names if search.finds(f"s3://bucket/zoo/{name}.onnx")} == found


@pytest.mark.parametrize(
    ("module", "url", "extra"),
    [("s3fs", "s3://bucket/a.onnx", "s3"), ("huggingface_hub", "hf://acme/zoo", "hub")],
)
def test_a_missing_extra_is_named(module, url, extra, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UsageError, match=rf'pip install "\.\[{extra}\]"'):
        plan(url, tmp_path)


def test_the_hub_is_no_destination(tmp_path):
    (tmp_path / "a.onnx").write_bytes(MODEL)
    with pytest.raises(UsageError, match="a destination is a folder or an s3:// URL"):
        plan(tmp_path, "hf://acme/zoo")


def test_an_error_masks_only_secrets():
    plain = (
        'hf://acme/zoo@v1/m?.onnx, "s3://b/day=1/a@2.onnx", C:/a@b and hf://OWNER/REPO[@REVISION]'
    )
    assert str(UsageError(plain)) == plain
    assert str(UsageError('"s3://k:s@b/m?sig=1" is odd')) == '"s3://***@b/m?***" is odd'
