"""The record of the last run, which the next one is compared with."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, Literal

from pydantic import BaseModel

from graphmill.planning.destinations import Destination
from graphmill.planning.destinations.record import STATE_FOLDER
from graphmill.planning.remote.retries import retrying
from graphmill.planning.remote.store import RemoteError
from graphmill.planning.results import ModelResult, Status, ZooResult

_NAME = f"{STATE_FOLDER}/last-run.json"
# The output's own record has these, and every run would have to read them twice.
_DETAILS: dict[str, Any] = {"passes": True, "rules": True, "low_precision": {"layers", "kernels"}}
_IDLE = {"status": Status.UP_TO_DATE, "seconds": 0.0, "tasks_run": 0, "tasks_cached": 0}


class RunRecord(BaseModel):
    format_version: Literal[1] = 1
    result: ZooResult
    owners: dict[str, str]
    """The source that each model came from, by the model's name."""


def last_run(destination: Destination) -> ZooResult | None:
    """The last run that changed anything, or None if it left no sound record. Raises RemoteError.

    The models that it left out are there as they last were. None has its passes, rules or layers.
    """
    record = read_run(destination)
    return record.result if record else None


def restore_details(destination: Destination, run: ZooResult, outputs: Iterable[str]) -> None:
    """Give these models of the last run their passes, rules and layers back."""
    wanted = set(outputs)
    with suppress(OSError):
        for model in run.models:
            if model.output in wanted and model.status is not Status.FAILED:
                record = destination.record(model.output)
                if record and record.result.source_digest == model.source_digest:
                    for name in _DETAILS:
                        setattr(model, name, getattr(record.result, name))


class RunBook:
    """Carries what is known of the other models over a run that takes only some."""

    def __init__(
        self,
        earlier: RunRecord | None,
        owner: str,
        result: ZooResult,
        exists: Callable[[str], bool],
    ) -> None:
        """`exists` says whether the source still has a model of this name."""
        self._result = result
        self._earlier = earlier
        self._owners = {model.name: owner for model in result.models}
        self.others: list[ModelResult] = []
        """The models that the run left out, and those of other sources."""
        if self._earlier is None:
            return
        owners = self._earlier.owners
        # A source that had the same models is this one, before it moved.
        same = {owner, *(owners.get(name) for name in self._owners)}
        for model in self._earlier.result.models:
            theirs = owners.get(model.name, owner)
            if model.name not in self._owners and (theirs not in same or exists(model.name)):
                self._owners[model.name] = owner if theirs in same else theirs
                is_failed = model.status is Status.FAILED
                self.others.append(model if is_failed else model.model_copy(update=_IDLE))

    def save(self, destination: Destination) -> None:
        """Writes nothing if the run did nothing and found nothing new. Raises OSError."""
        result, earlier = self._result, self._earlier
        models = sorted([*result.models, *self.others], key=lambda model: model.name)
        whole = result.model_copy(update={"models": models})
        is_idle = all(model.status is Status.UP_TO_DATE for model in result.models)
        if (
            earlier is not None
            and is_idle
            and not (result.pruned or result.copied)
            and (earlier.owners, _state(earlier.result)) == (self._owners, _state(whole))
        ):
            return
        text = RunRecord(result=whole, owners=self._owners).model_dump_json(
            exclude={"result": {"models": {"__all__": _DETAILS}}}
        )
        destination.write(_NAME, text.encode())


def _state(result: ZooResult) -> object:
    models = [
        (model.name, model.status is Status.FAILED, model.source_digest, model.bytes_after)
        for model in result.models
    ]
    return models, result.orphans


def read_run(destination: Destination) -> RunRecord | None:
    """None if it is missing or damaged. Raises RemoteError, since an outage is neither."""
    try:
        return RunRecord.model_validate_json(retrying(lambda: destination.read(_NAME)) or b"")
    except RemoteError:
        raise
    except (OSError, ValueError):
        return None
