"""`graphmill cache`."""

import math
import time
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Annotated

from cyclopts import Parameter

from graphmill.cli.flags import AsJson, option_flags, options_from
from graphmill.planning.errors import UsageError
from graphmill.planning.home import cache_folder
from graphmill.planning.sizes import parse_bytes
from graphmill.reports.figures import size
from graphmill.reports.terminal import Terminal, cell

_DAY_SECONDS = 86400
_OPTIONS = ("cache_dir", "cache_limit")


@dataclass
class _Share:
    entries: int = 0
    bytes: int = 0


@option_flags(_OPTIONS)
def info(*, as_json: AsJson = False, **flags: object) -> int:
    """Show where the cache is, and what it holds."""
    from graphmill.planning.cache.entries import KINDS, TEMPORARY, scan

    options = options_from(flags)
    folder, limit = cache_folder(options), parse_bytes(options.cache_limit)
    shares = {kind: _Share() for kind in (*KINDS, TEMPORARY)}
    last_use = 0.0
    for entry in scan(folder):
        shares[entry.kind].entries += 1
        shares[entry.kind].bytes += entry.size
        last_use = max(last_use, entry.used)
    total = sum(share.bytes for share in shares.values())
    last = datetime.fromtimestamp(int(last_use), UTC) if last_use else None

    terminal = Terminal()
    if as_json:
        facts = {"folder": folder, "bytes": total, "limit": limit}
        kinds = {kind: asdict(share) for kind, share in shares.items()}
        terminal.json({**facts, "last_used": last and last.isoformat(), "kinds": kinds})
        return 0
    used = f", last used {last.astimezone():%Y-%m-%d %H:%M}" if last else ""
    terminal.lines([cell(folder, "bold"), cell(f"{size(total)} of {size(limit)}{used}")])
    rows = [
        [cell(kind), cell(f"{share.entries:,}"), cell(size(share.bytes))]
        for kind, share in shares.items()
        if share.entries
    ]
    if rows:
        terminal.lines([cell("")])
        terminal.table(["kind", "entries", "size"], rows, right=(1, 2))
    return 0


@option_flags(_OPTIONS)
def prune(
    *,
    older_than: Annotated[
        float | None, Parameter(metavar="DAYS", help="Also delete what was not used for this long.")
    ] = None,
    everything: Annotated[
        bool, Parameter(name="--all", show_default=False, help="Empty the cache.")
    ] = False,
    dry_run: Annotated[
        bool, Parameter(show_default=False, help="Say what would go, and delete nothing.")
    ] = False,
    as_json: AsJson = False,
    **flags: object,
) -> int:
    """Delete what was used longest ago, until the cache is within its limit."""
    from graphmill.planning.cache import leases, pruning, upkeep

    if older_than is not None and not 0 <= older_than < math.inf:
        raise UsageError(f"--older-than is {older_than:g}, but it should be 0 or more days")
    options = options_from(flags)
    folder, limit = cache_folder(options), parse_bytes(options.cache_limit)
    since = -math.inf if older_than is None else time.time() - older_than * _DAY_SECONDS
    pruned = pruning.prune(
        folder, limit, unused_since=math.inf if everything else since, dry_run=dry_run
    )
    if not dry_run:
        leases.clear_abandoned(folder)
        upkeep.restart_tally(folder, pruned)

    if as_json:
        Terminal().json({"folder": folder, "dry_run": dry_run, **asdict(pruned)})
    else:
        count = f"{pruned.removed_entries:,} entr{'y' if pruned.removed_entries == 1 else 'ies'}"
        line = f"{'Would delete' if dry_run else 'Deleted'} {count} ({size(pruned.removed_bytes)})"
        line += f", leaving {size(pruned.remaining_bytes)}"
        if pruned.in_use_bytes:
            line += f"; a running build may need {size(pruned.in_use_bytes)} of that"
        Terminal().lines([cell(line)])
    if pruned.error:
        raise OSError(pruned.error)
    return 0
