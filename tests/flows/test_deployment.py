"""The package as users get it: deployed to a Prefect server, and installed outside the checkout."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
from pathlib import Path

import httpx
import pytest
from builds import save_zoo, wait_for
from schedules import FAR_AWAY, running_schedule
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


def install(folder, way):
    """A virtual environment with a copy of graphmill that needs no checkout."""
    repository, venv = folder / "repository", folder / "venv"
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=CHECKOUT).splitlines():
        if (CHECKOUT / name).is_file():
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, repository / name)
    run(sys.executable, "-m", "venv", venv)
    pip = [venv / "bin" / "python", "-m", "pip", "--disable-pip-version-check"]
    if way == "wheel":
        run(*pip, "wheel", "--no-deps", "--wheel-dir", folder, repository)
        [package] = folder.glob("*.whl")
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
    return venv


def test_the_deployments_and_a_schedule_run_from_an_installed_copy(tmp_path):
    python = install(tmp_path, "wheel") / "bin" / "python"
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
    command = [python, "-m", "prefect", "--no-prompt"]

    def prefect(*arguments):
        return run(*command, *arguments, env=environment, cwd=tmp_path)

    text = (CHECKOUT / "deployments" / "prefect.yaml").read_text()
    text = text.replace("/data/zoo/zoo.yaml", str(tmp_path / "zoo"))
    (tmp_path / "prefect.yaml").write_text(text.replace("/data/optimized", str(tmp_path / "out")))
    zoo = save_zoo(tmp_path / "zoo", "a", "b")
    start = ["server", "start", "--host", "127.0.0.1", "--port", str(port), "--no-ui"]
    server = subprocess.Popen([*command, *start], env=environment, cwd=tmp_path)
    try:
        wait_for(lambda: is_listening(port))
        prefect("work-pool", "create", "graphmill", "--type", "process")
        prefect("deploy", "--all")
        with httpx.Client(base_url=environment["PREFECT_API_URL"], trust_env=False) as api:

            def start_run(name, **parameters):
                deployment = api.get(f"/deployments/name/graphmill-zoo/{name}").json()["id"]
                path, body = (
                    f"/deployments/{deployment}/create_flow_run",
                    {"parameters": parameters},
                )
                return api.post(path, json=body).raise_for_status().json()["id"]

            def state(run):
                return api.get(f"/flow_runs/{run}").json()["state_name"]

            nightly = [start_run("nightly", options={"jobs": 1}) for _ in range(2)]
            model = start_run("model", source=f"{zoo}/a.onnx", destination=f"{tmp_path}/one/")
            relative = start_run("zoo", source=str(zoo), destination="relative")
            prefect("worker", "start", "--pool", "graphmill", "--run-once")
            assert sorted(map(state, nightly)) == ["Cancelled", "Completed"]
            assert (state(model), state(relative)) == ("Completed", "Failed")

        own = {name: value for name, value in environment.items() if name.startswith("PREFECT_")}
        with running_schedule(tmp_path, "--cron", FAR_AWAY, "--now", python=python, **own) as kept:
            [done] = wait_for(lambda: kept.runs("Completed", "Failed", "Crashed"), pause=0.5)
            assert done["state_name"] == "Completed"
            assert not kept.listening()
            assert kept.stop(signal.SIGTERM) == 0
    finally:
        server.terminate()
        server.wait()
    assert {"a.onnx", "b.onnx"} <= set(contents(tmp_path / "out"))
    assert set(contents(tmp_path / "one")) == {"a.onnx"}


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_copy_runs_beside_a_flows_package(tmp_path, way):
    venv, project = install(tmp_path, way), tmp_path / "project"
    save_zoo(project / "zoo", "m")
    for name in ("flows", "tasks"):
        (project / name).mkdir()
        (project / name / "__init__.py").write_text("raise SystemExit('the wrong package')")
    script = "import graphmill.flows as f; print(f.__file__)"
    assert run(venv / "bin" / "python", "-c", script, cwd=project).startswith(str(venv))
    assert "verified" in run(venv / "bin" / "graphmill", "optimize", "zoo", "a", cwd=project)
    run(venv / "bin" / "python", "-m", "graphmill", "optimize", "zoo", "b", "--direct", cwd=project)
    assert contents(project / "a") == contents(project / "b") != {}
