"""Where graphmill keeps what belongs to no destination. Nothing here creates a folder."""

import os
from pathlib import Path

from graphmill.planning.options import Options


def home_folder() -> Path:
    if home := os.environ.get("GRAPHMILL_HOME"):
        return Path(home).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("graphmill", appauthor=False)


def cache_folder(options: Options) -> Path:
    if options.cache_dir is not None:
        return options.cache_dir.expanduser().absolute()
    return home_folder() / "cache"


def history_folder() -> Path:
    """Apart from the cache, so that deleting the cache loses no history."""
    return home_folder() / "history"
