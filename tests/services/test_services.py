"""The services that the other tests use."""

import psutil
import pytest

pytestmark = pytest.mark.services


def test_the_services_work_and_listen_on_loopback_only(s3, prefect_server, page):
    s3.fs.pipe(name := f"{s3.bucket()}/a", b"bytes")
    assert s3.fs.cat(name) == b"bytes"
    page.goto(prefect_server.ui_url)
    assert "Prefect" in page.title()

    ours = {child.pid for child in psutil.Process().children(recursive=True)}
    listening = [c for c in psutil.net_connections() if c.pid in ours and c.status == "LISTEN"]
    assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
