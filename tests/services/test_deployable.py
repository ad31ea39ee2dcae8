"""Companion files and pruning, from S3 to S3."""

import shutil

import pytest
from small_models import small_model

import graphmill

pytestmark = pytest.mark.services


def test_companions_and_pruning_between_buckets(s3, tmp_path):
    zoo, out = s3.bucket(), s3.bucket()
    model = small_model("y = Relu(x)").SerializeToString()
    files = {"a/onnx/m.onnx": model, "a/config.json": b"1", "b/m.onnx": model, "b/v.json": b"v"}
    s3.fs.pipe({f"{zoo}/{name}": content for name, content in files.items()})

    def run(source=zoo, destination=out, copy="*.json", **options):
        cache = tmp_path / "cache"
        shutil.rmtree(cache, ignore_errors=True)
        result = graphmill.optimize(
            source, destination, direct=True, verify=False, cache_dir=cache, copy=copy, **options
        )
        assert (result.failed, result.warnings) == ([], [])
        return result

    assert run().copied == ["a/config.json", "b/v.json"]
    assert run().copied == []
    assert not list(tmp_path.rglob("config.json"))
    s3.fs.pipe(f"{zoo}/a/config.json", b"2")
    s3.fs.rm([f"{zoo}/b/m.onnx", f"{zoo}/b/v.json"])
    result = run(prune=True)
    assert (result.copied, result.pruned) == (["a/config.json"], ["b/m.onnx", "b/v.json"])
    assert s3.fs.cat(f"{out}/a/config.json") == b"2"
    s3.fs.invalidate_cache()
    assert s3.fs.find(f"{out}/b") == []

    run(f"{zoo}/a/onnx/m.onnx", tmp_path / "one/m.onnx", copy="../*.json")
    assert (tmp_path / "one/config.json").read_bytes() == b"2"
