"""Several outputs of one source."""

import re
from dataclasses import dataclass, field
from typing import get_args

from graphmill.planning.manifest.document import Node, quoted, suggestion
from graphmill.planning.manifest.outputs import relative_name
from graphmill.planning.manifest.settings import Layer, Setting, Settings
from graphmill.planning.options import Precision

_KEYS = ("output", "known_failure")
_PRECISIONS = {name: name for name in get_args(Precision)} | {"fp32": None, "float": None}


@dataclass(frozen=True)
class Variant:
    """The default one stands for an entry that has no variants."""

    name: str = ""
    template: str = "{name}.onnx"
    layer: Layer = field(default_factory=dict)
    known_failure: Node | None = None

    def output(self, base: str) -> str:
        return self.template.replace("{name}", base[: -len(".onnx")])


def read_variants(node: Node, settings: Settings) -> list[Variant]:
    """From a mapping of names to options, or a list of precisions and such mappings."""
    variants: dict[str, Variant] = {}
    for item in node.several():
        if isinstance(item.value, dict):
            named = item.value
        elif (name := item.text("a variant")) in _PRECISIONS:
            named = {name: Node(None, item.file, item.line)}
        else:
            advice = f'; use {", ".join(get_args(Precision))}, or write "NAME: {{options}}"'
            raise item.error(
                f"{quoted(name)} is no precision{suggestion(name, _PRECISIONS) or advice}"
            )
        for name, body in named.items():
            if name in variants:
                raise body.error(f"the variant {quoted(name)} is listed twice")
            variants[name] = _read_variant(name, body, settings)
    return list(variants.values()) or [Variant()]


def _read_variant(name: str, node: Node, settings: Settings) -> Variant:
    if not re.fullmatch(r"\w[\w.+-]*", name):
        raise node.error(f"a variant's name goes into a file's, so {quoted(name)} cannot be one")
    fields = node.mapping(f"the variant {quoted(name)}")
    layer = settings.layer(fields, _KEYS)
    if name in _PRECISIONS:
        layer.setdefault("precision", Setting(_PRECISIONS[name], node.where))
    elif not fields and (hint := suggestion(name, _PRECISIONS)):
        raise node.error(f"the variant {quoted(name)} is no precision and has no options{hint}")
    template = f"{{name}}.{name}.onnx"
    if output := fields.get("output"):
        template = relative_name(output.text('"output"'), output)
        if not template.endswith(".onnx") or re.search("[{}]", template.replace("{name}", "")):
            raise output.error('a variant\'s output is a file such as "int8/{name}.onnx"')
    return Variant(name, template, layer, fields.get("known_failure"))
