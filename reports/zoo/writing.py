"""Putting a run's reports into its destination."""

import json
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from importlib import import_module
from pathlib import PurePath

from blake3 import blake3

from graphmill.planning.destinations import Destination
from graphmill.planning.destinations.record import PAGE, STATE_FOLDER
from graphmill.planning.options import Options
from graphmill.planning.results import Status, ZooResult
from graphmill.reports.zoo.markdown import summarize
from graphmill.reports.zoo.overview import Overview

SUMMARY = f"{STATE_FOLDER}/summary.md"
TABLES = f"{STATE_FOLDER}/tables"
_RECEIPT = f"{STATE_FOLDER}/reported.json"
"""Written last, so that the next run makes up for reports that failed or were cut short."""
_TABLE_NAME = "%Y%m%dT%H%M%S.%fZ.parquet"
_OUR_PAGE = b'<meta name="generator" content="graphmill">'


def write_reports(
    destination: Destination,
    result: ZooResult,
    previous: ZooResult | None,
    history_days: int = Options().history_days,
) -> None:
    """What cannot be written becomes one of the result's warnings, and the rest is written."""
    zoo = Overview(result, previous)

    def attempt(purpose: str, task: Callable[[], None]) -> bool:
        try:
            task()
        except Exception as error:  # The models are published, whatever is wrong here.
            cause = error.strerror if isinstance(error, OSError) and error.strerror else error
            result.warnings.append(f"could not {purpose}: {cause}")
            return False
        return True

    oldest = result.started - timedelta(days=history_days)
    done = [
        attempt(f"remove {_RECEIPT}", lambda: destination.remove(_RECEIPT)),
        attempt("drop the tables of old runs", lambda: _drop_tables(destination, oldest)),
        attempt("write the run's tables", lambda: _write_tables(destination, result)),
        attempt(f"write {PAGE}", lambda: _write_page(destination, zoo)),
        attempt(f"write {SUMMARY}", lambda: destination.write(SUMMARY, summarize(zoo).encode())),
    ]
    if all(done):
        attempt(f"write {_RECEIPT}", lambda: destination.write(_RECEIPT, _receipt(zoo)))


def load_libraries() -> None:
    """Do the slow imports of `write_reports` ahead of it."""
    with suppress(Exception):  # It will meet the same fault, and warn.
        for module in (
            "graphmill.reports.zoo.page",
            "graphmill.reports.zoo.tables",
            "pyarrow.parquet",
        ):
            import_module(module)


def reports_are_current(
    destination: Destination, result: ZooResult, previous: ZooResult | None
) -> bool:
    """Whether the reports are in place and show the zoo as this run leaves it."""
    try:
        is_in_place = destination.exists(PAGE) and destination.exists(SUMMARY)
        return is_in_place and destination.read(_RECEIPT) == _receipt(Overview(result, previous))
    except OSError:
        return False


def _receipt(zoo: Overview) -> bytes:
    models = [
        (m.name, m.reason, m.known_failure, m.stale, m.source_digest, m.nodes_after, m.bytes_after)
        for m in sorted(zoo.models, key=lambda model: model.name)
    ]
    digest = blake3(json.dumps([models, zoo.result.orphans]).encode()).hexdigest()
    return json.dumps({"format_version": 1, "zoo": digest}).encode()


def _write_page(destination: Destination, zoo: Overview) -> None:
    from graphmill.reports.zoo.page import render_page

    present = destination.read(PAGE)
    if present and _OUR_PAGE not in present:
        raise FileExistsError(
            "a file of that name is there, which graphmill did not write; move it"
        )
    # The page gets forwarded, so it names the folder without its path.
    destination.write(PAGE, render_page(zoo, PurePath(destination.location).name).encode())
    zoo.result.report = f"{destination.location}/{PAGE}"


def _write_tables(destination: Destination, result: ZooResult) -> None:
    from graphmill.reports.zoo.tables import models_table, passes_table, to_parquet

    built = [model for model in result.models if model.status is not Status.UP_TO_DATE]
    name = result.started.astimezone(UTC).strftime(_TABLE_NAME)
    for folder, table in (("models", models_table(result)), ("passes", passes_table(built))):
        destination.write(f"{TABLES}/{folder}/{name}", to_parquet(table, result.started))


def _drop_tables(destination: Destination, oldest: datetime) -> None:
    for name in destination.names(f"{TABLES}/"):
        try:
            started = datetime.strptime(name.rpartition("/")[2], _TABLE_NAME).replace(tzinfo=UTC)
        except ValueError:
            continue  # It is the user's.
        if started < oldest:
            destination.remove(name)
