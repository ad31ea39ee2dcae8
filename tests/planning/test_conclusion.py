import shutil
from dataclasses import replace

import pytest
from zoo_files import build, contents, write

from graphmill.planning.conclusion import conclude
from graphmill.planning.destinations import open_destination
from graphmill.planning.destinations.local import LocalDestination
from graphmill.planning.options import Options
from graphmill.planning.plan import make_plan
from graphmill.planning.records import read_record
from graphmill.planning.results import ModelResult, PassResult, Status
from graphmill.planning.runs import last_run, read_run, restore_details


def run(source, out, data=(), known=(), **options):
    """A source whose content is `bad` fails."""
    plan = make_plan(source, out, Options(**options))
    marks = dict.fromkeys(known, "too old")
    jobs = [job.model_copy(update={"known_failure": marks.get(job.name)}) for job in plan.jobs]
    built = [attempt(job, data) for job in plan.stale]
    return conclude(replace(plan, jobs=jobs), built, read_run(plan.destination))


def attempt(job, data=()):
    if job.source.read_bytes() == b"bad":
        return ModelResult(name=job.name, status=Status.FAILED, reason="it is bad")
    build(job, [name for name in data if (job.source.parent / name).exists()])
    return read_record(job).result


def remembered(out):
    return {model.name: model.status for model in last_run(open_destination(str(out))).models}


@pytest.fixture
def zoo(tmp_path):
    return write(tmp_path / "zoo", {"a.onnx": b"a", "b.onnx": b"b", "nlp/c.onnx": b"c"})


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_the_output_of_a_source_that_broke_stays_and_is_stale(zoo, out):
    run(zoo, out)
    write(zoo, {"a.onnx": b"bad", "new.onnx": b"bad"})
    result = run(zoo, out, prune=True)
    assert [(m.name, m.stale, m.output) for m in result.failed] == [
        ("a.onnx", True, "a.onnx"),
        ("new.onnx", False, None),
    ]
    assert contents(out)["a.onnx"] == b"built a"
    (zoo / "a.onnx").unlink()
    assert run(zoo, out, prune=True).pruned == ["a.onnx"]


def test_a_known_failure_is_expected_and_warns_once_it_passes(zoo, out):
    write(zoo, {"a.onnx": b"bad", "b.onnx": b"bad"})
    assert [model.name for model in run(zoo, out, known=["a.onnx"]).unexpected] == ["b.onnx"]
    write(zoo, {"a.onnx": b"a"})
    for _ in range(2):
        [warning] = run(zoo, out, known=["a.onnx"]).models[0].warnings
        assert "remove its known_failure" in warning
    assert run(zoo, out).models[0].warnings == []


def test_a_partial_run_keeps_the_others_on_record(zoo, out):
    assert last_run(open_destination(str(out))) is None
    write(zoo, {"b.onnx": b"bad"})
    run(zoo, out)
    result = run(zoo, out, only="a", force=True)
    assert (result.left_out, result.orphans) == (["b.onnx", "nlp/c.onnx"], [])
    assert remembered(out) == {"a.onnx": "verified", "b.onnx": "failed", "nlp/c.onnx": "up-to-date"}
    (zoo / "b.onnx").unlink()
    run(zoo, out)
    assert list(remembered(out)) == ["a.onnx", "nlp/c.onnx"]


def test_the_details_of_models_come_back_from_their_own_records(zoo, out):
    run(zoo, out)
    destination = open_destination(str(out))
    record = destination.record("b.onnx")
    record.result.passes = [PassResult(name="fold")]
    destination.write_record(record)
    left_out = run(zoo, out, only="a").left_out
    earlier = last_run(destination)
    assert earlier.models[1].passes == []
    restore_details(destination, earlier, left_out)
    assert earlier.models[1].passes == record.result.passes


def test_an_idle_run_writes_nothing(zoo, out):
    run(zoo, out)
    files = [out / ".graphmill" / name for name in ("last-run.json", "ledger.json")]
    before = [file.stat().st_mtime_ns for file in files]
    run(zoo, out)
    assert [file.stat().st_mtime_ns for file in files] == before


def test_an_orphan_is_marked_until_it_is_pruned_with_its_data(zoo, out):
    write(zoo, {"nlp/weights.bin": b"w"})
    run(zoo, out, data=["weights.bin"])
    write(out, {"mine.onnx": b"mine"})
    shutil.rmtree(zoo / "nlp")
    assert run(zoo, out).orphans == run(zoo, out).orphans == ["nlp/c.onnx"]
    assert "nlp/weights.bin" in contents(out)
    result = run(zoo, out, prune=True)
    assert (result.pruned, result.orphans) == (["nlp/c.onnx"], [])
    assert set(contents(out)) == {"a.onnx", "b.onnx", "mine.onnx"}
    assert run(zoo, out).orphans == []


def test_an_edited_orphan_stays(zoo, out):
    run(zoo, out)
    (zoo / "a.onnx").unlink()
    write(out, {"a.onnx": b"edited!"})
    result = run(zoo, out, prune=True)
    assert result.orphans == ["a.onnx"]
    assert "has changed since" in result.warnings[0]
    assert contents(out)["a.onnx"] == b"edited!"


@pytest.mark.parametrize("options", [{"only": "b"}, {"exclude": ["a", "nlp"]}])
def test_what_a_run_leaves_out_is_not_pruned(zoo, out, options):
    run(zoo, out)
    (zoo / "a.onnx").unlink()
    result = run(zoo, out, prune=True, **options)
    assert (result.pruned, result.orphans, len(contents(out))) == ([], ["a.onnx"], 3)


@pytest.mark.parametrize("is_link", [False, True])
def test_a_folder_that_seems_unmounted_prunes_nothing(zoo, out, is_link):
    run(zoo, out)
    (zoo / "nlp/c.onnx").unlink()
    if is_link:
        (zoo / "nlp").rmdir()
        (zoo / "nlp").symlink_to("../nas")
    result = run(zoo, out, prune=True)
    assert "may not be mounted" in result.warnings[0]
    assert "nlp/c.onnx" in contents(out)


def test_sources_that_share_a_destination_prune_only_their_own(tmp_path, zoo, out):
    other = write(tmp_path / "other", {"x.onnx": b"x"})
    run(zoo, out)
    assert run(other, out, prune=True).pruned == []
    assert len(remembered(out)) == 4
    (zoo / "a.onnx").rename(other / "a.onnx")
    run(other, out)
    (zoo / "b.onnx").rename(tmp_path / "b.onnx")
    run(tmp_path / "b.onnx", out)
    result = run(zoo, out, prune=True)
    assert (result.pruned, result.orphans, len(contents(out))) == ([], [], 4)


def test_an_output_of_another_sources_killed_run_is_not_pruned(tmp_path, zoo, out):
    run(zoo, out)
    (zoo / "a.onnx").unlink()
    attempt(*make_plan(write(tmp_path / "other", {"a.onnx": b"theirs"}), out, Options()).stale)
    assert run(zoo, out, prune=True).pruned == []


def test_a_zoo_that_moves_with_its_destination_keeps_its_orphans(tmp_path, zoo, out):
    run(zoo, out)
    (zoo / "a.onnx").unlink()
    (tmp_path / "new").mkdir()
    moved = [folder.rename(tmp_path / "new" / folder.name) for folder in (zoo, out)]
    assert run(*moved, prune=True).pruned == ["a.onnx"]


def test_companions_are_copied_when_they_change_and_pruned_when_they_go(zoo, out):
    files = {"nlp/config.json": b"1", "nlp/tokenizer/vocab.txt": b"v", "LICENSE": b"l"}
    write(zoo, {**files, "notes.md": b"n", ".git/x.json": b"x"})
    copy = ["*.json", "tokenizer", "LICENSE"]
    assert run(zoo, out, copy=copy).copied == sorted(files)
    assert run(zoo, out, copy=copy).copied == []
    write(zoo, {"nlp/config.json": b"2"})
    assert run(zoo, out, copy=copy).copied == ["nlp/config.json"]
    assert contents(out)["nlp/config.json"] == b"2"
    (zoo / "LICENSE").unlink()
    assert run(zoo, out, prune=True).pruned == ["LICENSE"]
    assert "nlp/config.json" in contents(out)


def test_a_wide_glob_takes_no_model_no_weights_and_nothing_of_the_destination(zoo):
    write(zoo, {"nlp/weights.bin": b"w", "unused.onnx_data": b"u", "x.txt": b"x"})
    for copied in (["x.txt"], []):
        result = run(zoo, zoo / "out", data=["weights.bin"], copy="*")
        assert (result.copied, result.warnings) == (copied, [])
    assert contents(zoo / "out")["nlp/weights.bin"] == b"built w"


def test_a_companion_replaces_no_file_of_the_users(zoo, out):
    write(zoo, {"theirs.json": b"1", "edited.json": b"1", "same.json": b"1", "report.html": b"1"})
    write(out, {"theirs.json": b"mine", "same.json": b"1"})
    assert run(zoo, out, copy="*").copied == ["edited.json"]
    write(out, {"edited.json": b"mine"})
    write(zoo, {"edited.json": b"2"})
    warned = [line.split()[0] for line in run(zoo, out, copy="*").warnings]
    assert warned == ["edited.json", "report.html", "theirs.json"]
    for path in zoo.glob("*.json"):
        path.unlink()
    assert run(zoo, out, prune=True).pruned == []
    assert contents(out)["theirs.json"] == contents(out)["edited.json"] == b"mine"


def test_a_model_that_failed_or_was_left_out_keeps_its_old_companions(zoo, out):
    write(zoo, {"nlp/config.json": b"1"})
    run(zoo, out, copy="*.json")
    write(zoo, {"nlp/config.json": b"2", "nlp/c.onnx": b"bad"})
    run(zoo, out, copy="*.json", prune=True)
    run(zoo, out, copy="*.json", prune=True, only="a")
    assert contents(out)["nlp/config.json"] == b"1"


def test_a_companion_of_an_interrupted_run_is_still_ours(zoo, out, monkeypatch):
    def put_and_stop(self, name, file, put=LocalDestination.put):
        put(self, name, file)
        raise KeyboardInterrupt

    write(zoo, {"config.json": b"1"})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(LocalDestination, "put", put_and_stop)
        run(zoo, out, copy="*.json")
    write(zoo, {"config.json": b"2"})
    assert run(zoo, out, copy="*.json").copied == ["config.json"]


def test_the_companions_of_one_file_are_found_from_its_folder(zoo, out):
    write(zoo, {"config.json": b"1", "nlp/vocab.txt": b"v", "nlp/deep/other.txt": b"o"})
    result = run(zoo / "nlp/c.onnx", out / "m.onnx", copy=["*.txt", "../*.json", "*.yaml"])
    assert set(contents(out)) == {"m.onnx", "config.json", "vocab.txt"}
    assert result.warnings == ['--copy "*.yaml" matches no companion file']
    assert last_run(open_destination(str(out))) is None


def test_a_manifests_entries_bring_their_own_companions(zoo, out):
    write(zoo, {"config.json": b"top", "nlp/config.json": b"nlp"})
    entries = [
        "{source: a.onnx, output: x/a.onnx, copy: config.json}",
        "{source: nlp/c.onnx, output: y/c.onnx, copy: config.json}",
    ]
    manifest = zoo / "zoo.yaml"
    manifest.write_text(f"models: [{', '.join(entries)}]")
    assert run(manifest, out).copied == ["x/config.json", "y/config.json"]
    manifest.write_text(f"models: [{entries[0]}]")
    assert run(manifest, out, prune=True).pruned == ["y/c.onnx", "y/config.json"]
    manifest.write_text(f"models: [{', '.join(entries).replace('y/c', 'x/c')}]")
    [warning] = run(manifest, out).warnings
    assert "differ" in warning
    assert contents(out)["x/config.json"] == b"top"


def test_a_glob_of_an_unselected_model_gets_no_warning(zoo, out):
    write(zoo, {"nlp/config.json": b"nlp", "zoo.yaml": b"models: [a.onnx, nlp/c.onnx]"})
    assert run(zoo / "zoo.yaml", out, copy="*.json", only="a").warnings == []
    assert len(run(zoo / "zoo.yaml", out, copy="*.txt").warnings) == 1
    assert len(run(zoo, out, copy="*.txt", only="a").warnings) == 1


def test_an_orphan_that_became_an_unselected_source_is_not_pruned(zoo, out):
    manifest = zoo / "zoo.yaml"
    manifest.write_text("models: [a.onnx, b.onnx]")
    run(manifest, out)
    manifest.write_text("models: [b.onnx, {source: ../out/a.onnx, output: again.onnx}]")
    assert run(manifest, out, prune=True, exclude="again").pruned == []
    assert contents(out)["a.onnx"] == b"built a"


def test_no_companion_takes_the_name_of_the_report(zoo, out):
    [warning] = run(write(zoo, {"Report.html": b"mine"}), out, copy="*.html").warnings
    assert "graphmill uses that name" in warning


def test_pruning_with_a_single_file_says_that_it_does_nothing(zoo, out):
    run(zoo, out)
    (zoo / "b.onnx").unlink()
    [warning] = run(zoo / "a.onnx", out, prune=True).warnings
    assert "--prune removes nothing" in warning and (out / "b.onnx").exists()
