"""Running a list of passes."""

from __future__ import annotations

from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeVar

from graphmill.ir import Graph
from graphmill.ir.dims import static
from graphmill.ir.dot import to_dot
from graphmill.ir.inference import infer_shapes, refresh_shapes
from graphmill.ir.ledger import following, ledger_of
from graphmill.ir.state import StateKeeper
from graphmill.passes.framework.base import ModelPass, PassBase, PassProperty
from graphmill.passes.framework.config import Callback, PassConfig
from graphmill.passes.framework.context import PassContext
from graphmill.passes.framework.rewrite import GraphRewrite

_Pass = TypeVar("_Pass", bound=PassBase)


class Manager:
    """Runs passes in order. A composite hands its config on, so that one governs every depth."""

    def __init__(self, pass_config: PassConfig | None = None) -> None:
        self._config = pass_config or PassConfig()
        self._passes: list[PassBase] = []
        self._validates = True
        self._drawings: Path | None = None

    def register_pass(
        self, cls: type[_Pass], /, *args: Any, enabled: bool = True, **options: Any
    ) -> _Pass:
        """Append an instance. `enabled=False` disables the type, unless it is enabled by name."""
        instance = cls(*args, **options)
        instance.set_pass_config(self._config)
        if not enabled:
            self._config.disable_by_default(cls)
        self._passes.append(instance)
        return instance

    def get_pass_config(self) -> PassConfig:
        return self._config

    def set_callback(self, callback: Callback) -> None:
        self._config.set_callback(callback)

    def set_per_pass_validation(self, on: bool) -> None:
        """Check postconditions after each pass that changed the model. On by default."""
        self._validates = on

    def set_pass_visualization(self, on: bool, directory: str | Path = ".") -> None:
        """Write the graph after each pass, as `MODEL_NNN_PASS.dot`."""
        self._drawings = Path(directory) if on else None

    def run_passes(self, model: Graph, context: PassContext | None = None) -> bool:
        """True if any pass changed the model."""
        context = context or PassContext()
        refresh_shapes(model)
        if model.has_history:
            model.forget_history()
        with following(model, start=any(current.needs_ledger() for current in self._passes)):
            return self._run_all(model, context)

    def _run_all(self, model: Graph, context: PassContext) -> bool:
        changed, ledger = False, ledger_of(model)
        for index, current in enumerate(self._passes):
            if self._config.is_disabled(type(current)):
                continue
            if current.get_property(PassProperty.REQUIRE_STATIC_SHAPE) and _is_dynamic(model):
                context.recorder.note(f"{current.name} is skipped: the model has dynamic shapes")
                continue
            with ledger.running(current.name) if ledger else nullcontext():
                changed |= (has_edited := self._run(current, model, context))
            if ledger and has_edited:
                ledger.settle(current.name)
            if self._drawings is not None:
                name = f"{{model}}_{index:03}_{current.name}.dot"
                path = context.output_path(self._drawings / name)
                path.write_text(to_dot(model), encoding="utf-8")
        return changed

    def _run(self, current: PassBase, model: Graph, context: PassContext) -> bool:
        runner = current if isinstance(current, ModelPass) else GraphRewrite.of(current)
        runner.context = context
        keeper = (
            StateKeeper(model) if PassProperty.CHANGES_INTERFACE in current.properties else None
        )
        if not _run_recorded(current.name, runner, model):
            return False
        if current.get_property(PassProperty.CHANGE_DYNAMIC_STATE):
            infer_shapes(model)
        else:
            refresh_shapes(model)
        if keeper:
            keeper.refit()
        model.forget_history()
        if self._validates:
            current.postconditions(model)
        return True


def _run_recorded(name: str, runner: ModelPass, model: Graph) -> bool:
    recorder = runner.context.recorder
    with recorder.running(name, essential=runner.is_essential()):
        if type(runner).parts is not PassBase.parts:  # Its parts answer for themselves.
            return runner.run_on_model(model)
        if recorder.is_spent:
            return False
        recorder.begin(name)
        if changed := runner.run_on_model(model):
            recorder.change(name)
        return changed


def _is_dynamic(model: Graph) -> bool:
    return any(static(value.shape) is None for graph in model.graphs() for value in graph.values())
