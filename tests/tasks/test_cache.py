import json
import shutil
import sys

import pytest
from builds import install_troubles, save_model
from zoo_files import contents

from graphmill.pipeline.pool import Pool
from graphmill.planning.options import Options
from graphmill.planning.plan import make_plan

PASSES = "conv-mul,stamp:text=a"
CACHE = "cache/graphmill-1"


@pytest.fixture(scope="module")
def worker(prefect_client_environment, tmp_path_factory):
    with Pool(prefect_client_environment) as pool:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "path", [*sys.path, *install_troubles(tmp_path_factory.mktemp("p"))])
            pool.warm_up(1)
        yield pool


@pytest.fixture
def build(worker, tmp_path):
    """Builds `zoo` into a new folder. Returns the result and the files."""
    save_model(tmp_path / "zoo" / "m.onnx", external=True)

    def build(passes=PASSES, *, zoo="zoo", keep_graph=True, direct=False, status="unverified"):
        out = tmp_path / "out"
        shutil.rmtree(out, ignore_errors=True)
        options = Options(passes=passes, verify=False, cache_dir=tmp_path / "cache")
        [job] = make_plan(tmp_path / zoo, out, options).stale
        if direct:
            result = worker.call("graphmill.pipeline.direct:build_directly", job, 1, timeout=300)
        else:
            result = worker.call("task_builds:run", job, keep_graph, timeout=300)
        assert result.status == status, result.reason
        return result, contents(out)

    return build


def hits(result):
    return [step.name for step in result.passes if step.cached]


@pytest.mark.parametrize("keep_graph", [True, False])
def test_tasks_give_the_bytes_of_a_direct_run(build, keep_graph):
    result, files = build(None, keep_graph=keep_graph)
    assert result.nodes_after == 2
    assert files == build(None, direct=True)[1]


def test_a_second_build_hits_and_tells_the_same(build):
    first, files = build()
    second, again = build()
    assert (first.tasks_run, first.tasks_cached) == (6, 0)
    assert (second.tasks_run, second.tasks_cached) == (2, 4)
    assert again == files
    assert second.warnings == first.warnings == ["stamped a"]
    assert [step.fired for step in second.passes] == [step.fired for step in first.passes]


def test_a_mapping_file_is_the_same_directly_in_tasks_and_on_a_hit(build, tmp_path):
    path = tmp_path / "map.json"
    passes = f"common-optimizations,generate-mapping-file:path={path}"
    _, files = build(passes, direct=True)
    written = path.read_bytes()
    assert b"conv-mul" in written
    assert files["m.onnx"] == build("common-optimizations", direct=True)[1]["m.onnx"]
    for is_hit in (False, True):
        path.unlink()
        result, again = build(passes, keep_graph=False)
        assert (again, path.read_bytes()) == (files, written)
        assert ("generate-mapping-file" in hits(result)) == is_hit


def test_the_passes_before_a_changed_option_hit(build):
    build()
    result, files = build("conv-mul,stamp:text=other")
    assert hits(result) == ["validate", "conv-mul"]
    assert b"other" in files["m.onnx"]


def test_a_moved_source_hits_and_changed_external_data_misses(build, tmp_path):
    _, files = build("stamp")
    (tmp_path / "zoo").rename(tmp_path / "moved")
    result, again = build("stamp", zoo="moved")
    assert (result.tasks_cached, again) == (3, files)
    data = tmp_path / "moved" / "m.onnx_data"
    data.write_bytes(bytes(data.stat().st_size))
    result, changed = build("stamp", zoo="moved")
    assert result.tasks_cached == 0 and not any(changed["m.onnx_data"])


def test_an_archive_is_written_on_a_hit_too_and_is_a_source(build, tmp_path):
    archive = tmp_path / "archives" / "m.gmill"
    passes = f"conv-mul,stream-serialize:path={archive},custom_data=v2"
    build(passes)
    written = archive.read_bytes()
    archive.unlink()
    assert "stream-serialize" in hits(build(passes)[0])
    assert archive.read_bytes() == written
    shutil.rmtree(tmp_path / "zoo")
    first, files = build("stamp", zoo="archives")
    second, again = build("stamp", zoo="archives")
    assert (first.nodes_before, second.tasks_cached, again) == (2, 3, files)


def test_a_pass_that_changes_nothing_stores_no_graph(build, tmp_path):
    build("misbehave,merge-views")
    assert len(list((tmp_path / CACHE / "graphs").iterdir())) == 1


def ask_for_pickle(content):
    record = json.loads(content)
    record["metadata"]["serializer"] = {"type": "pickle"}
    return json.dumps(record).encode()


DAMAGE = {
    "all truncated": ("**/*", lambda content: content[: len(content) // 2]),
    "graphs deleted": ("graphs/*/*", None),
    "index deleted": ("imports/*", None),
    "weights zeroed": ("blobs/*", lambda content: bytes(len(content))),
    "records of another shape": ("tasks/*", lambda content: b"[]"),
    "records altered": ("tasks/*", lambda content: content.replace(b"Relu", b"Tanh")),
    "records pickled": ("tasks/*", ask_for_pickle),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_a_miss_and_is_mended(build, tmp_path, damage):
    first, files = build()
    pattern, change = DAMAGE[damage]
    for path in [path for path in (tmp_path / CACHE).glob(pattern) if path.is_file()]:
        path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    result, again = build()
    assert (again, result.operators_after) == (files, first.operators_after)
    assert result.tasks_cached < 4
    assert build()[0].tasks_cached == 4


@pytest.mark.parametrize("how", ["delete", "weights", "tables"])
def test_damage_in_the_middle_of_a_build_changes_nothing(build, tmp_path, how):
    marker = tmp_path / "damaged"
    passes = f"conv-mul,damage-cache:how={how},marker={marker},stamp:text=a"
    result, files = build(passes)
    assert marker.exists() and len(result.passes) == 4
    assert files == build(passes, direct=True)[1]


def test_a_hit_restores_the_files_that_the_pass_wrote(build, tmp_path):
    passes, note = f"write-note:path={tmp_path}/{{model}}.txt", tmp_path / "m.txt"
    build(passes)
    note.unlink()
    assert "write-note" in hits(build(passes)[0]) and note.read_text() == "m"
    note.write_text("edited")
    shutil.rmtree(tmp_path / CACHE / "files")
    assert "write-note" not in hits(build(passes)[0]) and note.read_text() == "m"


def test_a_failure_is_not_cached(build, tmp_path):
    save_model(tmp_path / "bad" / "refused.onnx")
    for cached in (0, 2):
        result, _ = build("misbehave", zoo="bad", status="failed")
        assert (result.reason, result.tasks_cached) == ("this model is refused", cached)


def test_an_unwritable_cache_is_named(build, tmp_path):
    (tmp_path / "cache").touch()
    result, _ = build(status="failed")
    assert result.reason.startswith(f"cannot write to the cache in {tmp_path / 'cache'}")
