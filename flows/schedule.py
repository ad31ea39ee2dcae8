"""Keeping a schedule, from a process that never imports Prefect."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from graphmill.flows import environment
from graphmill.flows.configured import configured_api_url, without_credentials
from graphmill.flows.crew import check_before_work
from graphmill.flows.launch import Processes
from graphmill.flows.timetable import News, Serving, Timetable, lock_path
from graphmill.pipeline.child import Reported
from graphmill.pipeline.failures import explain_os_error
from graphmill.pipeline.pool import Pool
from graphmill.planning.errors import UsageError
from graphmill.planning.home import history_folder
from graphmill.planning.options import Options
from graphmill.planning.plan import make_plan

_LOCK_SECONDS = 2
"""Another graphmill holds the lock for a moment while it clears away a dead schedule."""


def check_cron(cron: str) -> None:
    """Raises UsageError. Prefect reads the line, so Prefect judges it."""
    settings = environment.private_client_environment(history_folder(), 0, None, verbose=False)
    with Pool(settings) as pool:
        pool.call("graphmill.flows.deployment:check_cron", cron, timeout=math.inf)


def _check(timetable: Timetable) -> Options:
    """Raises UsageError for whatever would fail every run. Returns the options of the zoo."""
    plan = make_plan(timetable.source, timetable.destination, timetable.options)
    check_cron(timetable.cron)
    with Pool() as pool:
        check_before_work(pool, plan)
    return plan.options


def keep_schedule(
    timetable: Timetable, port: int, tell: Callable[[News], None], *, verbose: bool = False
) -> None:
    """Run the zoo whenever it is due, until KeyboardInterrupt. Raises UsageError."""
    with _alone(timetable), Processes() as processes:
        days = _check(timetable).history_days
        if url := configured_api_url():
            history, settings = None, environment.configured_client_environment(verbose=verbose)
            address = without_credentials(url)
        else:
            history, password = history_folder(), environment.ui_password()
            port = processes.start_server(password, port, ui=True, scheduling=True, days=days)
            settings = environment.private_client_environment(
                history, port, password, verbose=verbose
            )
            address = f"http://127.0.0.1:{port}"
        function = "graphmill.flows.timekeeper:keep_time"
        keeper = processes.start(settings, function, timetable, history, Serving(address))
        try:
            while isinstance(event := processes.next_event(), Reported):
                tell(event.value)
        except KeyboardInterrupt:
            processes.cancel(keeper)
            raise


@contextmanager
def _alone(timetable: Timetable) -> Iterator[None]:
    lock = FileLock(lock_path(history_folder(), timetable.name), timeout=_LOCK_SECONDS)
    try:
        history_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise UsageError(
            f"a schedule for {timetable.destination} is running already; stop it first"
        ) from None
    except OSError as error:
        raise UsageError(
            f"cannot keep the schedule ({explain_os_error(error)}); "
            "set GRAPHMILL_HOME to a writable folder"
        ) from None
    try:
        yield
    finally:
        lock.release()
