"""One line for why a model failed, and the files that say more."""

import traceback
from contextlib import suppress
from pathlib import Path

from graphmill.planning.destinations.record import STATE_FOLDER
from graphmill.planning.job import Job
from graphmill.planning.names import as_text, with_ending
from graphmill.planning.records import target_name


def evidence_path(job: Job, suffix: str) -> Path:
    path = job.destination / STATE_FOLDER / "failures" / target_name(job)
    return path.with_name(with_ending(path.name, suffix))


def forget_evidence(job: Job) -> None:
    """What an earlier failure left would be taken for this build's."""
    for suffix in (".log", ".npz"):
        with suppress(OSError):
            evidence_path(job, suffix).unlink()


def explain_os_error(error: OSError) -> str:
    cause = error.strerror or one_line(str(error))
    return f"{as_text(str(error.filename))}: {cause}" if error.filename else cause


def explain_bug(job: Job, error: BaseException) -> str:
    """Writes the traceback to a log, which the line names."""
    what = one_line(f"{type(error).__name__}: {error}")[:200]
    line = f"this is a bug in graphmill or a plug-in ({what})"
    log = write_log(job, error)
    return f"{line}; please report it with {log}" if log else line


def write_log(job: Job, error: BaseException) -> Path | None:
    log = evidence_path(job, ".log")
    try:
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_text("".join(traceback.format_exception(error)), "utf-8", "backslashreplace")
    except OSError:
        return None
    return log


def one_line(text: str) -> str:
    return as_text(" ".join(text.split())).encode(errors="backslashreplace").decode()
