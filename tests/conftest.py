import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """No test reads or writes the developer's cache, history or Prefect settings."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("PREFECT_", "GRAPHMILL_"))]:
            patch.delenv(name)
        patch.setenv("GRAPHMILL_HOME", str(home := tmp_path_factory.mktemp("home")))
        patch.setenv("PREFECT_HOME", str(tmp_path_factory.mktemp("prefect")))
        patch.setenv("PREFECT_API_URL", "")
        yield home


@pytest.fixture(scope="session")
def prefect_client_environment(private_home):
    """The environment for a client of the real private server, which starts on first use."""
    from graphmill.flows.environment import private_client_environment
    from graphmill.flows.launch import Processes

    with Processes() as processes:
        port = processes.start_server("tests:secret")
        history = private_home / "history"
        yield private_client_environment(history, port, "tests:secret", verbose=False)
