"""The environments of the processes that import Prefect, which reads its settings only then."""

import os
from pathlib import Path

_NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}

_FAST_SERVER = {
    # Recording task runs in batches cuts the server's cost for each to a third.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "200",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    # Only the event feed needs this.
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_ENABLED": "false",
    "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
}

_FOR_SCHEDULES = (
    "PREFECT_SERVER_SERVICES_SCHEDULER_ENABLED",
    "PREFECT_SERVER_SERVICES_LATE_RUNS_ENABLED",
    # Automations, and the blocks through which they notify.
    "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED",
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START",
)


def ui_password() -> str | None:
    return os.environ.get("GRAPHMILL_UI_PASSWORD") or None


def inherited_environment() -> dict[str, str]:
    """Ours, but for what ties a process to the flow run of a deployment that started it."""
    return {name: value for name, value in os.environ.items() if not name.startswith("PREFECT__")}


def configured_client_environment(*, verbose: bool) -> dict[str, str]:
    return {**_NO_TELEMETRY, **inherited_environment(), **_console(verbose)}


def private_client_environment(
    history: Path, port: int, password: str | None, *, verbose: bool
) -> dict[str, str]:
    # Without this, calls to the server would go to the user's HTTP proxy.
    unproxied = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    unproxied = unproxied if unproxied == "*" else f"{unproxied},127.0.0.1".lstrip(",")
    return {
        **_private_environment(history),
        **_console(verbose),
        **({"PREFECT_API_AUTH_STRING": password} if password else {}),
        "PREFECT_API_URL": f"http://127.0.0.1:{port}/api",
        "PREFECT_CLIENT_CSRF_SUPPORT_ENABLED": "false",
        "PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED": "false",
        "no_proxy": unproxied,
        "NO_PROXY": unproxied,
    }


def server_environment(
    history: Path, password: str | None, *, scheduling: bool, days: int | None
) -> dict[str, str]:
    """The server deletes the runs that ended more than `days` ago."""
    age_limit = {
        "PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED": "flow_runs",
        "PREFECT_SERVER_SERVICES_DB_VACUUM_RETENTION_PERIOD": f"P{days}D",
    }
    return {
        **_private_environment(history),
        **_FAST_SERVER,
        **dict.fromkeys(_FOR_SCHEDULES, str(scheduling).lower()),
        # Prefect looks 100 days ahead, so a yearly schedule would show no next run.
        "PREFECT_SERVER_SERVICES_SCHEDULER_MAX_SCHEDULED_TIME": "P3000D",
        **(age_limit if days else {}),
        **({"PREFECT_SERVER_API_AUTH_STRING": password} if password else {}),
        # Relative to the server's folder, since a `?` or `%` in a path would break the URL.
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": "sqlite+aiosqlite:///prefect.db",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(history / "ui"),
        "PREFECT_SERVER_UI_API_URL": "/api",
    }


def _private_environment(history: Path) -> dict[str, str]:
    """The user's settings are meant for another server, so only those for logging stay."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("PREFECT_") or name.startswith("PREFECT_LOGGING_")
    }
    return {
        **kept,
        **_NO_TELEMETRY,
        "PREFECT_HOME": str(history),
        "PREFECT_PROFILES_PATH": str(history / "profiles.toml"),
    }


def _console(verbose: bool) -> dict[str, str]:
    """Logs reach the server either way."""
    return {} if verbose else {"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL"}
