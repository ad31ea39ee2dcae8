"""The zoo flow's workers and listener, which a launcher may lend it."""

from contextvars import ContextVar
from dataclasses import dataclass
from tempfile import TemporaryFile

from graphmill.pipeline.pool import Pool
from graphmill.pipeline.zoo import check_in_worker
from graphmill.planning.errors import UsageError
from graphmill.planning.home import cache_folder
from graphmill.planning.options import Options
from graphmill.planning.plan import Plan
from graphmill.planning.results import Listener


@dataclass(frozen=True)
class Crew:
    pool: Pool
    listener: Listener | None


def worker_modules(options: Options) -> tuple[str, ...]:
    if options.direct:
        return ("graphmill.pipeline.direct",)
    return ("graphmill.tasks.runner", "graphmill.flows.model")


def check_before_work(pool: Pool, plan: Plan) -> None:
    """Raises UsageError."""
    check_in_worker(pool, plan)
    if plan.options.direct:
        return
    check_cache(plan.options)


def check_cache(options: Options) -> None:
    """Raises UsageError. Prefect itself would just stop caching if it could not write."""
    cache = cache_folder(options)
    try:
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        TemporaryFile(dir=cache).close()
    except OSError as error:
        raise UsageError(
            f"cannot write to the cache in {cache}: {error.strerror}; "
            "give another --cache-dir, or use --direct"
        ) from None


current_crew: ContextVar[Crew | None] = ContextVar("crew", default=None)
"""A flow's parameters can only be plain data, so a launcher leaves its crew here."""
