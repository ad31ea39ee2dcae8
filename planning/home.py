"""Where graphmill keeps what belongs to no destination. Nothing here creates a folder."""

import os
from pathlib import Path

from graphmill.planning.options import Options

_CACHE_NAME = "graphmill-1"
"""The number is the version of the cache's layout."""


def home_folder() -> Path:
    if home := os.environ.get("GRAPHMILL_HOME"):
        return Path(home).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("graphmill", appauthor=False)


def cache_folder(options: Options) -> Path:
    """A folder of our own inside the user's, since pruning deletes what lies in it."""
    given = options.cache_dir or home_folder() / "cache"
    return given.expanduser().absolute() / _CACHE_NAME


def history_folder() -> Path:
    """Apart from the cache, so that deleting the cache loses no history."""
    return home_folder() / "history"
