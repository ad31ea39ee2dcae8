"""Whether the user has a Prefect server, found as Prefect would but without importing it."""

import os
import tomllib
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from graphmill.planning.errors import UsageError


def configured_api_url() -> str | None:
    """The first place that sets the address decides, so an empty one hides those after it."""
    url = _setting("PREFECT_API_URL", "api", "url")
    return (_active_profile().get("PREFECT_API_URL") if url is None else url) or None


def without_credentials(url: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        return url.rpartition("@")[2]
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()


def _setting(variable: str, *keys: str) -> str | None:
    if variable in os.environ:
        return os.environ[variable]
    if (value := _dotenv().get(variable)) is not None:
        return value
    for file, table in (("prefect.toml", ()), ("pyproject.toml", ("tool", "prefect"))):
        if isinstance(value := _lookup(_toml(Path(file)), *table, *keys), str):
            return value
    return None


def _active_profile() -> dict[str, Any]:
    home = os.environ.get("PREFECT_HOME") or "~/.prefect"
    path = _setting("PREFECT_PROFILES_PATH", "profiles_path") or f"{home}/profiles.toml"
    profiles = _toml(Path(path).expanduser())
    active = os.environ.get("PREFECT_PROFILE") or str(profiles.get("active"))
    profile = _lookup(profiles, "profiles", active)
    return profile if isinstance(profile, dict) else {}


def _lookup(table: Any, *keys: str) -> Any:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table


def _dotenv() -> dict[str, str | None]:
    if not Path(".env").exists():
        return {}
    from dotenv import dotenv_values

    try:
        return dotenv_values(".env")
    except (OSError, ValueError) as error:
        raise _unreadable(Path(".env"), error) from None


def _toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8")) if path.is_file() else {}
    except (OSError, ValueError) as error:
        raise _unreadable(path, error) from None


def _unreadable(path: Path, error: Exception) -> UsageError:
    return UsageError(
        f"Prefect reads settings from {path.absolute()} and cannot ({error}); "
        "mend it or use --direct"
    )
