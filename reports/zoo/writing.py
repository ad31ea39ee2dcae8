"""Putting a run's reports into its destination."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from graphmill.planning.options import Options
from graphmill.planning.records import STATE_FOLDER
from graphmill.planning.results import ZooResult
from graphmill.reports.zoo.markdown import summarize
from graphmill.reports.zoo.overview import Overview

if TYPE_CHECKING:
    from graphmill.planning.destinations import Destination

SUMMARY = f"{STATE_FOLDER}/summary.md"
TABLES = f"{STATE_FOLDER}/tables"
_TABLE_NAME = "%Y%m%dT%H%M%S.%fZ.parquet"


def write_reports(
    destination: Destination,
    result: ZooResult,
    previous: ZooResult | None,
    history_days: int = Options().history_days,
) -> None:
    """What cannot be written becomes one of the result's warnings, and the rest is written."""
    zoo = Overview(result, previous)
    oldest = result.started - timedelta(days=history_days)
    tasks: dict[str, Callable[[], None]] = {
        "drop the tables of old runs": lambda: _drop_tables(destination, oldest),
        "write the run's tables": lambda: _write_tables(destination, result),
        f"write {SUMMARY}": lambda: destination.write(SUMMARY, summarize(zoo).encode()),
    }
    for purpose, task in tasks.items():
        try:
            task()
        except Exception as error:  # The models are published, whatever is wrong here.
            cause = error.strerror if isinstance(error, OSError) and error.strerror else error
            result.warnings.append(f"could not {purpose}: {cause}")


def _write_tables(destination: Destination, result: ZooResult) -> None:
    from graphmill.reports.zoo.tables import models_table, passes_table, to_parquet

    built = [model for model in result.models if model.status != "up-to-date"]
    name = result.started.astimezone(UTC).strftime(_TABLE_NAME)
    for folder, table in (("models", models_table(result)), ("passes", passes_table(built))):
        destination.write(f"{TABLES}/{folder}/{name}", to_parquet(table, result.started))


def _drop_tables(destination: Destination, oldest: datetime) -> None:
    for name in destination.names(f"{TABLES}/"):
        with suppress(ValueError):  # Not ours.
            if datetime.strptime(name.rpartition("/")[2], _TABLE_NAME).replace(tzinfo=UTC) < oldest:
                destination.remove(name)
