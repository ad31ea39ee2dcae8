"""Starting a run or the UI from a process that never imports Prefect.

Prefect reads its settings once, at import. So the server and the zoo flow each get a child
process with the right environment, and the caller keeps its own, with or without a Prefect.
"""

import queue
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Self

from graphmill.flows import environment
from graphmill.flows.configured import configured_api_url, without_credentials
from graphmill.pipeline.child import Child, Died, Event, Raised, Reported, Returned
from graphmill.pipeline.failures import explain_os_error
from graphmill.planning.errors import UsageError
from graphmill.planning.home import history_folder
from graphmill.planning.options import Options
from graphmill.planning.plan import absolute_ends
from graphmill.planning.results import Listener, ZooResult

_CANCEL_SECONDS = 15
_LOG_BYTES = 1 << 20


def run_with_prefect(
    source: str,
    destination: str,
    options: Options,
    listener: Listener,
    *,
    verbose: bool = False,
    days: int | None = None,
) -> ZooResult:
    """Run the zoo flow on the user's server, or else on a private one. Raises UsageError.

    The private one deletes the runs that ended more than `days` ago.
    """
    with Processes() as processes:
        if configured_api_url():
            history, settings = None, environment.configured_client_environment(verbose=verbose)
        else:
            history, password = history_folder(), f"graphmill:{secrets.token_urlsafe()}"
            port = processes.start_server(password, days=days)
            settings = environment.private_client_environment(
                history, port, password, verbose=verbose
            )
        arguments = (*absolute_ends(source, destination), options, history)
        conductor = processes.start(settings, "graphmill.flows.conductor:conduct", *arguments)
        try:
            while isinstance(event := processes.next_event(), Reported):
                method, values = event.value
                getattr(listener, method)(*values)
        except KeyboardInterrupt:
            processes.cancel(conductor)
            raise
        result: ZooResult = event.value
        return result


def serve_ui(port: int, on_ready: Callable[[str], None]) -> None:
    """Serve the private history until KeyboardInterrupt. `on_ready` gets the UI's address."""
    if url := configured_api_url():
        raise UsageError(
            f"runs go to the Prefect server at {without_credentials(url)}, so open its UI; "
            "set PREFECT_API_URL to nothing to see the private history"
        )
    history, password = history_folder(), environment.ui_password()
    with Processes() as processes:
        port = processes.start_server(password, port, ui=True)
        settings = environment.private_client_environment(history, port, password, verbose=False)
        client = processes.start(settings, "graphmill.flows.deployment:tidy_history", history)
        processes.next_event()
        processes.stop(client)
        on_ready(f"http://127.0.0.1:{port}")
        processes.next_event()


class Processes:
    """The server and its client, watched together, since either waits for ever on the other."""

    def __init__(self) -> None:
        self._events: queue.SimpleQueue[tuple[Child, Event]] = queue.SimpleQueue()
        self._children: list[Child] = []
        self._server: Child | None = None
        self._log = history_folder() / "server.log"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._children:
            self._children.pop().kill()

    def start_server(
        self,
        password: str | None,
        port: int = 0,
        *,
        ui: bool = False,
        scheduling: bool = False,
        days: int | None = None,
    ) -> int:
        """Returns the port, long before the server answers on it."""
        history = self._log.parent
        try:
            history.mkdir(mode=0o700, parents=True, exist_ok=True)
            is_full = self._log.exists() and self._log.stat().st_size > _LOG_BYTES
            log = self._log.open("wb" if is_full else "ab")
        except OSError as error:
            raise UsageError(
                f"cannot keep the run history ({explain_os_error(error)}); "
                "set GRAPHMILL_HOME to a writable folder, or use --direct"
            ) from None
        with log:
            settings = environment.server_environment(
                history, password, scheduling=scheduling, days=days
            )
            # In a folder of its own, the server reads none of the user's files of settings.
            self._server = Child(self._events, environment=settings, folder=history, log=log)
        self._children.append(self._server)
        self._server.call("graphmill.flows.server:serve", port, ui)
        bound: int = self.next_event().value
        return bound

    def start(self, settings: Mapping[str, str], function: str, *args: Any) -> Child:
        self._children.append(child := Child(self._events, environment=settings))
        child.call(function, *args)
        return child

    def stop(self, child: Child) -> None:
        self._children.remove(child)
        child.kill()

    def next_event(self) -> Reported | Returned:
        while True:
            with suppress(queue.Empty):
                # Without a time-out, Windows would not deliver Ctrl-C.
                child, event = self._events.get(timeout=1)
                if child not in self._children:
                    continue
                if isinstance(event, Reported):
                    return event
                if isinstance(event, Returned | Raised | Died):
                    return self._outcome(child, event)

    def cancel(self, child: Child) -> None:
        """Give the zoo flow a moment to mark its runs as cancelled."""
        child.interrupt()
        deadline = time.monotonic() + _CANCEL_SECONDS
        with suppress(queue.Empty):
            while not isinstance(
                self._events.get(timeout=max(0, deadline - time.monotonic()))[1],
                Returned | Raised | Died,
            ):
                pass

    def _outcome(self, child: Child, event: Returned | Raised | Died) -> Returned:
        if isinstance(event, Raised) and isinstance(event.error, UsageError):
            raise UsageError(str(event.error))
        # A client may notice the server's end before we do.
        if self._server is not None and (child is self._server or not self._server.is_alive):
            raise UsageError(
                f"the private Prefect server stopped; see {self._log}. "
                f"If the run history is damaged, delete {self._log.parent}"
            )
        if isinstance(event, Raised):
            raise event.error
        if isinstance(event, Died):
            raise UsageError(f"the process of the zoo flow {event.cause}; run again")
        return event
