"""The real services, on loopback. Each starts on first use and ends with the tests."""

import os
import secrets
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
from daemons import Daemon, answers, free_ports, require
from dotenv import dotenv_values

CHECKOUT = Path(__file__).parents[2]
UNPROXIED = {"no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1"}


@dataclass
class S3:
    environment: dict
    fs: object

    def bucket(self):
        self.fs.mkdir(name := f"bucket-{secrets.token_hex(4)}")
        return f"s3://{name}"


@dataclass
class PrefectServer:
    environment: dict
    """What a client needs on top of `os.environ`."""
    api_url: str
    ui_url: str
    api: httpx.Client
    """For the REST API: `api.post("/flow_runs/filter", json={})`."""


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """Its environment is also this process's, so that nothing can turn to a real account."""
    import s3fs

    weed = require("weed", "install SeaweedFS", [CHECKOUT / "build/services/bin"])
    folder = tmp_path_factory.mktemp("s3")
    parts = [
        f"{part}.port{kind}"
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(parts, free_ports(len(parts)), strict=True))
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    environment = {
        **UNPROXIED,
        "AWS_ACCESS_KEY_ID": "dummy-key-id",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret-key",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    command = [
        *(weed, "server", "-s3", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *(f"-{part}={port}" for part, port in ports.items()),
        *("-master.telemetry=false", "-s3.port.iceberg=0"),
        *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
        # Each bucket takes volumes of its own.
        *("-master.volumeSizeLimitMB=256", "-volume.max=1000", "-volume.minFreeSpace=100MiB"),
    ]
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in environment.items():
            patch.setenv(name, value)
        settings = {**os.environ, "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        with Daemon(command, folder / "seaweedfs.log", cwd=folder, env=settings) as daemon:
            daemon.wait_until(lambda: answers(f"{endpoint}/status"))
            fs = s3fs.S3FileSystem(
                endpoint_url=endpoint, use_listings_cache=False, skip_instance_cache=True
            )
            service = S3(environment, fs)
            fs.pipe(f"{service.bucket()}/ready", b"ready")  # Waits for the volume server.
            yield service


@pytest.fixture(scope="session")
def postgres_url(tmp_path_factory):
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    programs = Path(require("initdb", "install PostgreSQL", debian)).resolve().parent
    # PostgreSQL refuses to run as root, and another user cannot enter pytest's folders.
    user = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
    [port], password = free_ports(1), secrets.token_hex(16)
    with tempfile.TemporaryDirectory(prefix="graphmill-postgres-") as folder:
        Path(folder, "password").write_text(password)
        for path in (folder, Path(folder, "password")):
            os.chown(path, user.get("user", -1), user.get("group", -1))
        create = ["-D", "data", "-U", "prefect", "-A", "scram-sha-256", "--pwfile=password"]
        subprocess.run(
            [programs / "initdb", *create, "--no-sync", "--no-locale", "--encoding=UTF8"],
            cwd=folder,
            check=True,
            **user,
        )
        address = ["-h", "127.0.0.1", "-p", str(port)]
        command = [programs / "postgres", "-D", "data", *address, "-k", "", "-F"]
        log = tmp_path_factory.mktemp("postgres") / "postgres.log"
        with Daemon(command, log, stop="QUIT", cwd=folder, **user) as daemon:
            daemon.wait_until(lambda: not subprocess.call([programs / "pg_isready", *address]))
            yield f"postgresql+asyncpg://prefect:{password}@127.0.0.1:{port}/postgres"


@pytest.fixture(scope="session")
def prefect_server(private_home, postgres_url, tmp_path_factory):
    """Set up as docs/cluster.md says. Tests share it, so each needs a work pool of its own."""
    folder, [port] = tmp_path_factory.mktemp("server"), free_ports(1)
    address = f"http://127.0.0.1:{port}"
    environment = {
        **UNPROXIED,
        "PREFECT_API_URL": f"{address}/api",
        "PREFECT_HOME": str(folder / "client"),
        "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "DO_NOT_TRACK": "1",
    }
    settings = {
        **os.environ,
        **environment,
        **dotenv_values(CHECKOUT / "deployments/server.env"),
        "PREFECT_HOME": str(folder),
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": postgres_url,
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(folder / "ui"),
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": address,
        "PREFECT_SERVER_SERVICES_SCHEDULER_RECENT_DEPLOYMENTS_LOOP_SECONDS": "2",
    }
    start = ["server", "start", "--host", "127.0.0.1", "--port", port]
    command = [sys.executable, "-m", "prefect", "--no-prompt", *start]
    with (
        Daemon(command, folder / "prefect-server.log", cwd=folder, env=settings) as daemon,
        httpx.Client(base_url=f"{address}/api", trust_env=False, timeout=60) as api,
    ):
        daemon.wait_until(lambda: answers(f"{address}/api/ready"))
        yield PrefectServer(environment, f"{address}/api", address, api)


@pytest.fixture(scope="module")
def browser():
    """Not kept for longer, since Playwright's event loop gets in the way of other tests' loops."""
    from playwright.sync_api import sync_playwright

    chromium = require("chromium", "install Chromium")
    quiet = [
        *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
        *("--disable-quic", "--disable-gpu", "--no-first-run", "--no-proxy-server"),
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=quiet)


@pytest.fixture
def page(browser):
    """A new tab, which can load nothing from beyond this machine."""
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        context.route(
            lambda url: urlsplit(url).hostname not in (None, "127.0.0.1"),
            lambda route: route.abort(),
        )
        context.set_default_timeout(60_000)
        yield context.new_page()
