"""The package as users get it: deployed to a Prefect server, and installed outside the checkout."""

import os
import shutil
import socket
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from builds import save_zoo, wait_for
from zoo_files import contents

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[2]


def run(*command, **arguments):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def test_the_deployment_runs_on_a_worker(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = {
        **os.environ,
        "PREFECT_HOME": str(tmp_path / "prefect"),
        "PREFECT_API_URL": f"http://127.0.0.1:{port}/api",
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "DO_NOT_TRACK": "1",
        "no_proxy": "127.0.0.1",
        "COLUMNS": "300",
    }
    command = [sys.executable, "-m", "prefect", "--no-prompt"]

    def prefect(*arguments):
        return run(*command, *arguments, env=environment, cwd=tmp_path)

    shutil.copy(CHECKOUT / "deployments" / "prefect.yaml", tmp_path)
    zoo = save_zoo(tmp_path / "zoo", "a", "b")
    start = ["server", "start", "--host", "127.0.0.1", "--port", str(port), "--no-ui"]
    server = subprocess.Popen([*command, *start], env=environment, cwd=tmp_path)
    try:
        wait_for(lambda: is_listening(port))
        prefect("work-pool", "create", "graphmill", "--type", "process")
        prefect("deploy", "--all")
        for destination in (tmp_path / "out", "relative"):
            paths = ["-p", f"source={zoo}", "-p", f"destination={destination}"]
            prefect("deployment", "run", "graphmill-zoo/zoo", *paths, "-p", 'options={"jobs": 1}')
            prefect("worker", "start", "--pool", "graphmill", "--run-once")
        runs = prefect("flow-run", "ls").splitlines()
    finally:
        server.terminate()
        server.wait()
    assert set(contents(tmp_path / "out")) == {"a.onnx", "b.onnx"}
    expected = {"zoo to out": "COMPLETED", "a.onnx": "COMPLETED", "zoo to relative": "FAILED"}
    for name, state in expected.items():
        assert any(name in line and state in line for line in runs), runs


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_copy_runs_beside_a_flows_package(tmp_path, way):
    repository, venv, project = tmp_path / "repository", tmp_path / "venv", tmp_path / "project"
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=CHECKOUT).splitlines():
        if (CHECKOUT / name).is_file():
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, repository / name)
    run(sys.executable, "-m", "venv", venv)
    pip = [venv / "bin" / "python", "-m", "pip", "--disable-pip-version-check"]
    if way == "wheel":
        run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, repository)
        [package] = tmp_path.glob("*.whl")
    else:
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
            run(*git, *step, cwd=repository)
        package = f"git+{repository.as_uri()}"
    run(*pip, "install", "--no-deps", package)
    shutil.rmtree(repository)
    # The dependencies are borrowed. That folder's own .pth files, with the checkout, are not read.
    [packages] = venv.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    save_zoo(project / "zoo", "m")
    for name in ("flows", "tasks"):
        (project / name).mkdir()
        (project / name / "__init__.py").write_text("raise SystemExit('the wrong package')")
    script = "import graphmill.flows as f; print(f.__file__)"
    assert run(venv / "bin" / "python", "-c", script, cwd=project).startswith(str(venv))
    assert "verified" in run(venv / "bin" / "graphmill", "optimize", "zoo", "a", cwd=project)
    run(venv / "bin" / "python", "-m", "graphmill", "optimize", "zoo", "b", "--direct", cwd=project)
    assert contents(project / "a") == contents(project / "b") != {}
