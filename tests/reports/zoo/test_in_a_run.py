import subprocess
import sys

import pytest
from builds import Diary
from small_models import save_small_model
from zoo_files import write

from graphmill.pipeline.direct import build_directly
from graphmill.pipeline.run import carry_out
from graphmill.pipeline.zoo import run_direct
from graphmill.planning.destinations.local import LocalDestination
from graphmill.planning.options import Options
from graphmill.planning.plan import make_plan


def optimize(source, destination, **options):
    plan = make_plan(str(source), str(destination), Options(**options))
    return carry_out(plan, lambda plan: [build_directly(job, 1) for job in plan.stale]).result


def test_an_interface_that_changed_while_the_model_was_broken(tmp_path):
    zoo, out = tmp_path / "zoo", tmp_path / "out"
    model = save_small_model(zoo / "a.onnx")
    optimize(zoo, out)
    model.write_bytes(b"")
    optimize(zoo, out)
    assert "**Broke**" in (out / ".graphmill/summary.md").read_text()
    save_small_model(model)
    optimize(zoo, out, dim={"N": 2})
    page = (out / "report.html").read_text()
    assert "float[N, 3] → float[2, 3]" in page
    assert "because the option dim changed" in page


def test_a_run_with_nothing_to_do_leaves_the_reports_alone(tmp_path):
    zoo, out = tmp_path / "zoo", tmp_path / "out"
    save_small_model(zoo / "a.onnx")
    optimize(zoo, out)
    page = (out / "report.html").stat().st_ino
    script = (
        "import sys, graphmill; graphmill.optimize(*sys.argv[1:]);"
        "assert not {'pandas', 'jinja2'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, zoo, out], check=True)
    assert (out / "report.html").stat().st_ino == page
    (out / "report.html").unlink()
    optimize(zoo, out)
    assert "The model is ready" in (out / "report.html").read_text()


def test_one_file_gets_no_report(tmp_path):
    optimize(save_small_model(tmp_path / "a.onnx"), tmp_path / "b.onnx")
    assert not (tmp_path / "report.html").exists()


def test_a_run_reads_the_last_one_once(tmp_path, monkeypatch):
    zoo, out = save_small_model(tmp_path / "zoo/a.onnx").parent, tmp_path / "out"
    optimize(zoo, out)
    names, read = [], LocalDestination.read
    monkeypatch.setattr(
        LocalDestination, "read", lambda at, name: names.append(name) or read(at, name)
    )
    optimize(zoo, out)
    assert names.count(".graphmill/last-run.json") == 1


@pytest.mark.parametrize(("source", "is_loaded"), [("zoo", True), ("zoo/a.onnx", False)])
def test_pandas_is_loaded_during_the_build_of_a_zoo(tmp_path, monkeypatch, source, is_loaded):
    write(tmp_path / "zoo", {"a.onnx": b"bad"})
    diary = Diary()
    monkeypatch.setattr("graphmill.pipeline.zoo.load_libraries", lambda: diary.started("loading"))
    plan = make_plan(str(tmp_path / source), str(tmp_path / "out"), Options(direct=True))
    run_direct(plan, plan.options, diary)
    assert diary.events[:-1].count(("loading", "started")) == is_loaded
