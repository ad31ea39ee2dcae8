"""`graphmill schedule`."""

import signal
import sys
from contextlib import redirect_stdout, suppress
from datetime import datetime
from typing import Annotated, NoReturn

from cyclopts import Parameter

from graphmill.cli.flags import AsJson, option_flags, options_from
from graphmill.cli.optimize import DryRun, Explain, Verbose, print_dry_run, print_result, rule_names
from graphmill.cli.ui import DEFAULT_PORT, Port, check_port
from graphmill.planning.options import Options
from graphmill.planning.plan import absolute_ends
from graphmill.reports.terminal import Terminal, cell

Cron = Annotated[
    str, Parameter(metavar="LINE", help="When to run: `'0 2 * * *'` is every night at two.")
]
Timezone = Annotated[
    str | None,
    Parameter(
        metavar="NAME", help="Of the cron line: `Europe/Paris`. The default is the local one."
    ),
]
Now = Annotated[bool, Parameter(show_default=False, help="Also run once at the start.")]


class _Terminated(KeyboardInterrupt):
    """SIGTERM is how a service is meant to end, so it ends well."""


@option_flags(Options.model_fields)
def schedule(
    source: Annotated[str, Parameter(help="A model, a folder of models, or a manifest.")],
    destination: Annotated[str, Parameter(help="The file or folder to write.")],
    /,
    *,
    cron: Cron,
    timezone: Timezone = None,
    now: Now = False,
    port: Port = DEFAULT_PORT,
    dry_run: DryRun = False,
    explain: Explain = None,
    as_json: AsJson = False,
    verbose: Verbose = False,
    **flags: object,
) -> int:
    """Run `optimize` on a schedule and serve Prefect's web interface, until Ctrl-C."""
    from zoneinfo import ZoneInfo

    from graphmill.flows.schedule import check_cron, keep_schedule
    from graphmill.flows.timetable import News, Notice, Serving, Timetable, Upcoming, find_timezone

    check_port(port)
    options, zone = options_from(flags, source), ZoneInfo(find_timezone(timezone))
    timetable = Timetable(*absolute_ends(source, destination), options, cron.strip(), zone.key, now)
    if dry_run:
        check_cron(timetable.cron)
        return print_dry_run(source, destination, options, as_json=as_json)
    with redirect_stdout(sys.stderr):  # A plug-in may print.
        rules = None if explain is None else rule_names(explain)

    def say(text: str) -> None:
        Terminal(stderr=True).lines([cell(f"{datetime.now(zone):%F %T} ", "dim") + cell(text)])

    def tell(news: News) -> None:
        match news:
            case Serving(address):
                say(f"The runs are at {address} (Ctrl-C stops the schedule)")
            case Upcoming(time):
                say(f"The next run is at {time.astimezone(zone):%F %R} {zone.key}")
            case Notice(text):
                say(text)
            case _:
                print_result(news, rules, as_json=as_json)

    earlier = signal.signal(signal.SIGTERM, _terminate)
    try:
        with suppress(_Terminated):
            keep_schedule(timetable, port, tell, verbose=verbose)
    finally:
        signal.signal(signal.SIGTERM, earlier)
    return 0


def _terminate(*_: object) -> NoReturn:
    raise _Terminated
