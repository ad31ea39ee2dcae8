"""Steps: passes as plain data, which can be sent to a worker and be part of a cache key."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ConfigDict, JsonValue, model_validator
from pydantic_core import to_jsonable_python

from graphmill.ir import Graph
from graphmill.passes.framework.base import PassBase, PassProperty
from graphmill.passes.framework.config import PassConfig, PassType
from graphmill.passes.framework.context import PassContext, Record, Recorder
from graphmill.passes.framework.errors import PassSpecError
from graphmill.passes.framework.manager import Manager
from graphmill.passes.framework.options import typed_options
from graphmill.passes.framework.registry import find_pass
from graphmill.runtime.relation import Relation

_OPTION = re.compile(r"\s*([A-Za-z_][\w-]*)\s*=(.*)", re.DOTALL)


class Step(BaseModel):
    """One pass with its options, and those switches of the config that it can read."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    options: dict[str, JsonValue] = {}
    enabled: tuple[str, ...] = ()
    disabled: tuple[str, ...] = ()
    checked: bool = True
    """Whether its postconditions are checked. The steps of a composite are checked once, later."""
    max_changes: int | None = None
    """It stops after this many of the changes that its `Record` counts. Essential passes go on."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: object) -> object:
        return {"name": value} if isinstance(value, str) else value

    @staticmethod
    def of(kind: PassType, **options: Any) -> Step:
        return Step(name=find_pass(kind).type_info.name, options=to_jsonable_python(options))

    @property
    def kind(self) -> type[PassBase]:
        return find_pass(self.name)

    def register(self, manager: Manager, *, enabled: bool = True) -> PassBase:
        options = typed_options(self.kind, self.options)
        return manager.register_pass(self.kind, enabled=enabled, **options)

    def instance(self) -> PassBase:
        return self.register(Manager())

    def passes(self) -> Iterator[PassBase]:
        """This step's pass and all that it runs, at any depth and in order."""
        pending = [self.instance()]
        while pending:
            yield (current := pending.pop())
            if current.type_info.name not in self.disabled:
                pending += reversed(current.parts())

    def configured(self, config: PassConfig) -> Step:
        """With the switches of the config that concern this step, and no others."""
        names = {type(part): part.type_info.name for part in self.passes()}
        enabled = sorted(name for kind, name in names.items() if config.is_enabled(kind))
        disabled = sorted(name for kind, name in names.items() if config.is_disabled(kind))
        return self.model_copy(update={"enabled": tuple(enabled), "disabled": tuple(disabled)})

    @property
    def writes_files(self) -> bool:
        return bool(_passes_with(PassProperty.WRITES_FILES, json.dumps(dict(self))))

    def needs_ledger(self) -> bool:
        may_need = self.kind.needs_ledger is not PassBase.needs_ledger  # Instances are costly.
        return may_need and self.instance().needs_ledger()

    def relations(self) -> list[Relation]:
        parts = _passes_with(PassProperty.CHANGES_INTERFACE, json.dumps(dict(self)))
        return [part.relation() for part in parts if part.type_info.name not in self.disabled]

    def cache_key(self, context: PassContext) -> str:
        """Covers all that the result depends on, but for the graph and the code."""
        places = [context.model_name, str(Path.cwd())] if self.writes_files else []
        return json.dumps([self.model_dump(), context.cache_key(), places], sort_keys=True)

    def run(self, model: Graph, context: PassContext) -> Record:
        manager = Manager()
        manager.get_pass_config().enable(*self.enabled)
        manager.get_pass_config().disable(*self.disabled)
        manager.set_per_pass_validation(self.checked)
        self.register(manager)
        recorder = Recorder(self.max_changes)
        return recorder.record(manager.run_passes(model, replace(context, recorder=recorder)))


@lru_cache(maxsize=1024)
def _passes_with(trait: PassProperty, step: str) -> list[PassBase]:
    """Making all the rules of a composite costs more than running them on a small model."""
    return [part for part in Step(**json.loads(step)).passes() if part.get_property(trait)]


def parse_steps(text: str) -> list[Step]:
    """Read `A,B:key=value,other=value`. Values are YAML flow values, whose commas do not split."""
    specs: list[tuple[str, dict[str, JsonValue]]] = []
    for item in _split(text):
        if option := _OPTION.fullmatch(item):
            if not specs:
                raise PassSpecError(f'"{item.strip()}" is an option; write PASS:{item.strip()}')
            key = option[1].replace("-", "_")
            if key in specs[-1][1]:
                raise PassSpecError(f'{specs[-1][0]} is given the option "{key}" twice')
            specs[-1][1][key] = _value(option[2])
        elif ":" in item:
            raise PassSpecError(f'cannot read "{item.strip()}"; write PASS:key=value')
        elif item.strip():
            specs.append((item.strip(), {}))
    steps = [Step.of(name, **options) for name, options in specs]
    for step in steps:
        list(step.passes())  # Checks the options, at any depth.
    return steps


def without_pass(text: str, kind: PassType) -> str:
    """A valid text for `parse_steps`, as it would be written without this pass and its options."""
    kept, start, is_left_out = [], 0, False
    for item in _split(text):
        if item.strip() and not _OPTION.fullmatch(item):
            is_left_out = find_pass(item.strip()) is find_pass(kind)
        if not is_left_out:
            kept.append(text[max(start - 1, 0) : start + len(item)])  # With its separator.
        start += len(item) + 1
    return "".join(kept).removeprefix(",")


def _split(text: str) -> Iterator[str]:
    """Split at commas, and at colons before an option, outside all brackets and quotes."""
    depth, start = 0, 0
    for token in re.finditer(r"""'[^']*'|"[^"]*"|[\[\]{},]|:(?=\s*[A-Za-z_][\w-]*\s*=)""", text):
        depth += (token[0] in "[{") - (token[0] in "]}")
        if depth == 0 and token[0] in ",:":
            yield text[start : token.start()]
            start = token.end()
    yield text[start:]


def _value(text: str) -> JsonValue:
    text = text.strip()
    if text.startswith("{model}"):  # A path, though it starts like a mapping.
        return text
    try:
        # Scalars stay text, and the option's type decides: YAML itself reads `no` as false.
        value: JsonValue = yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError:
        raise PassSpecError(f'cannot read the value "{text}"; check its brackets') from None
    return value
