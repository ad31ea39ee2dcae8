"""From the options in a manifest, and those given with it, to the options of each output."""

import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from graphmill.planning.errors import UsageError
from graphmill.planning.manifest.document import Node, quoted, suggestion, unknown_key
from graphmill.planning.manifest.patterns import locate
from graphmill.planning.options import (
    PRECISION_OPTIONS,
    Options,
    given_values,
    has_effect,
    override,
)
from graphmill.planning.sources import file_id, require_samples

_OF_A_COMMAND = (
    "only",
    "exclude",
    "force",
    "failed",
    "direct",
    "shards",
    "heartbeat_timeout",
    "given",
)
_OF_A_ZOO = ("jobs", "cache_dir", "cache_limit", "history_days", "prune")
_OF_A_MODEL = tuple(name for name in Options.model_fields if name not in _OF_A_COMMAND + _OF_A_ZOO)
_PATHS = ("samples", "calibration", "cache_dir")
_KNOWN_TO_PASSES = ("passes", "enable", "disable", "opset", "avoid_ops")
_LIBRARIES = "custom_ops_library"


@dataclass(frozen=True)
class Setting:
    value: object
    where: str | None = None
    """None if it was given with the command."""


Layer = dict[str, Setting]


class Settings:
    def __init__(self, root: Path, options: Options) -> None:
        self.checks: dict[Options, str] = {}
        """Single options that only the passes can judge, with their lines."""
        self._root = root
        self._of_command = options
        self._given = {name: Setting(value) for name, value in given_values(options).items()}
        self._values: dict[tuple[str, str], object] = {}
        self._options: dict[frozenset[tuple[str, object]], Options] = {}
        self._is_used: dict[tuple[str, Setting], bool] = {}

    def layer(
        self, fields: Mapping[str, Node], others: Collection[str], *, of_zoo: bool = False
    ) -> Layer:
        """The options among the fields. `others` are the keys that are allowed beside them."""
        layer = {}
        for key, node in fields.items():
            if key in others:
                continue
            if key in _OF_A_MODEL or (of_zoo and key in _OF_A_ZOO):
                layer[key] = Setting(self._value(key, node), node.where)
            elif key in _OF_A_ZOO:
                raise node.error(f'"{key}" holds for the whole zoo; move it under "defaults"')
            elif key in _OF_A_COMMAND:
                raise node.error(f'"{key}" does not belong here; give it with the command')
            elif key == "options":
                raise node.error('unknown key "options"; write each option directly in its place')
            elif "source" in others and "source" not in fields and isinstance(node.value, dict):
                raise node.error(f'unknown key {quoted(key)}; start each entry with "- source:"')
            else:
                known = (*others, *_OF_A_MODEL, *_OF_A_ZOO)
                raise unknown_key(key, node, known, f"use an option, or {', '.join(others)}")
        return layer

    def of_zoo(self, defaults: Layer) -> Options:
        """The given options, whole, so that planning again with these gives the same jobs."""
        names = (defaults.keys() & _OF_A_ZOO) - self._given.keys()
        return self._of_command.model_copy(update={name: defaults[name].value for name in names})

    def of_model(self, defaults: Layer, entry: Layer, variant: Layer) -> Options:
        written = defaults | entry | variant
        layer = written | self._given
        if _LIBRARIES in written:  # It has chosen among those that were given.
            layer[_LIBRARIES] = written[_LIBRARIES]
        if "precision" in variant:  # The output's name promises it.
            layer["precision"] = variant["precision"]
        precision = layer["precision"].value if "precision" in layer else None
        for name in PRECISION_OPTIONS[1:]:
            if name in layer and layer[name].value != Options.model_fields[name].default:
                key, applies = (name, layer[name]), has_effect(name, precision)
                self._is_used[key] = applies or self._is_used.get(key, False)
                if not applies:
                    del layer[name]
        # Whatever switches verification off also overrides a `strict` that it inherits.
        for each in (self._given, variant, entry):
            if "strict" in each:
                break
            if "verify" in each and not layer["verify"].value:
                layer.pop("strict", None)
        return self._validate(layer)

    def are_own(self, defaults: Layer, entry: Layer, variant: Layer) -> bool:
        """Whether the names of inputs and sizes were all written for this entry."""
        inherited = (defaults.keys() - entry.keys() - variant.keys()) | self._given.keys()
        return inherited.isdisjoint(("input_shape", "dim"))

    def refuse_unused(self) -> None:
        """An option of low precision may skip some of the outputs under it, but not all."""
        for (name, setting), is_used in self._is_used.items():
            if not is_used and "precision" not in self._given:
                needed = "a precision" if has_effect(name, "fp16") else "the precision int8"
                raise UsageError(
                    f"{_spell(name, setting)} has no effect, since no model under it has {needed}"
                )

    def _value(self, name: str, node: Node) -> object:
        raw = node.plain()
        if raw is None:
            return Options.model_fields[name].default
        if (key := (name, repr(raw))) not in self._values:
            self._values[key] = getattr(self._alone(name, node, raw), name)
        return self._values[key]

    def _alone(self, name: str, node: Node, raw: object) -> Options:
        """Checked by itself, so that a wrong value is found even where another overrides it."""
        if name in _PATHS:
            text = node.text(f'"{name}"')
            raw = text if "://" in text else locate(text, self._root)
        elif name == _LIBRARIES:
            raw = [self._allowed_library(item) for item in node.several()]
        elif name == "outputs" and str(raw).lower().endswith(".onnx"):
            raise node.error('"outputs" names tensors; did you mean "output"?')
        elif name == "passes":
            raw = ",".join(item.text("a pass") for item in node.several())
        try:
            options = override(None, {name: raw}, over_manifest=True)
            require_samples(options)
        except UsageError as error:
            hint = (
                suggestion(str(raw), str(error).split("'")[1::2]) if "' or '" in str(error) else ""
            )
            raise node.error(" ".join(str(error).split())[:400] + hint) from None
        if name in _KNOWN_TO_PASSES:
            self.checks[options] = node.where
        return options

    def _allowed_library(self, node: Node) -> Path:
        """A manifest may come with a download, so it can run no code on its own say."""
        path = locate(node.text("a library"), self._root)
        for given in self._of_command.custom_ops_library:
            if file_id(given) == file_id(path):
                return given
        raise node.error(
            "a library runs native code, so the command has to name it too; "
            f"if you trust it, add --custom-ops-library {shlex.quote(str(path))}"
        )

    def _validate(self, layer: Layer) -> Options:
        values = {name: setting.value for name, setting in layer.items()}
        if (key := frozenset(values.items())) not in self._options:
            self._options[key] = override(None, values, lambda name: _spell(name, layer[name]))
        return self._options[key]


def _spell(name: str, setting: Setting) -> str:
    return f"{setting.where}: {name}" if setting.where else f"--{name.replace('_', '-')}"
