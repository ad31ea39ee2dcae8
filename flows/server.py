"""The private Prefect server, as a child process runs it.

Prefect's own ephemeral server loses task runs at exit, and survives its parent's death. This one
needs no orderly end: a run waits until all is recorded, and SQLite withstands a kill.
"""

import gc
import os
import socket

from filelock import FileLock

from graphmill.pipeline.child import report
from graphmill.planning.errors import UsageError

_HOSTS = ("127.0.0.1", "localhost")


def serve(port: int, ui: bool) -> None:
    """Serve the history in the current folder, after reporting the port. 0 takes a free one."""
    try:
        listening = socket.create_server((_HOSTS[0], port))
    except (OSError, OverflowError) as error:
        cause = os.strerror(code) if (code := getattr(error, "errno", None)) else "no such port"
        raise UsageError(f"cannot listen on port {port}: {cause}; choose another") from None
    # Without this no request takes under 44 ms; with it, 3 ms.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    port = listening.getsockname()[1]
    report(port)  # Requests queue up until they are served, so clients can start now.
    origins = ",".join(f"http://{host}:{port}" for host in _HOSTS)
    os.environ["PREFECT_SERVER_CORS_ALLOWED_ORIGINS"] = origins
    os.environ["PREFECT_UI_URL"] = f"http://{_HOSTS[0]}:{port}"  # For the links in alerts.

    gc.disable()  # The imports make millions of objects and next to no garbage.
    import uvicorn
    from starlette.middleware.trustedhost import TrustedHostMiddleware

    from graphmill.flows.internals import create_server_app, delete_old_runs

    # Two servers must not copy the UI's files or migrate the database at the same time.
    starting = FileLock("start.lock")
    with starting:
        app = create_server_app(ui=ui)
    gc.freeze()
    gc.enable()

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            with starting:
                await super().startup(sockets)
                if not ui:
                    await delete_old_runs()

    # A web page could otherwise reach the server through a name of its own for 127.0.0.1.
    guarded = TrustedHostMiddleware(app, allowed_hosts=_HOSTS)
    Server(uvicorn.Config(guarded, log_level="warning", lifespan="on")).run([listening])
