"""From a manifest to its entries."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from graphmill.planning.entries import NO_ARCHIVE_OUTPUT, Entry, Zoo, output_name
from graphmill.planning.errors import UsageError
from graphmill.planning.manifest import VERSION
from graphmill.planning.manifest.document import Node, quoted, read_document, unknown_key
from graphmill.planning.manifest.outputs import (
    mark_crowded,
    refuse_clashes,
    refuse_feedback,
    relative_name,
)
from graphmill.planning.manifest.patterns import Match, find_match
from graphmill.planning.manifest.settings import Settings
from graphmill.planning.manifest.variants import Variant, read_variants
from graphmill.planning.options import Options
from graphmill.planning.remote.catalogue import Catalogue
from graphmill.planning.remote.downloads import local_copy
from graphmill.planning.selection import matches, name_forms
from graphmill.planning.sources import ARCHIVE_SUFFIX

_TOP_KEYS = ("version", "defaults", "models")
_ENTRY_KEYS = ("source", "output", "exclude", "variants", "known_failure")
_SYNONYMS = dict.fromkeys(("path", "glob", "url", "model", "file", "src"), "source") | {
    "name": "output"
}


def zoo_of_manifest(path: Path, destination: Path, options: Options) -> Zoo:
    """Raises UsageError, with the line at fault."""
    document = read_document(path)
    fields = _top_level(document)
    if destination.exists() and not destination.is_dir():
        raise UsageError(f"the source is a manifest, but the destination {destination} is a file")
    reader = _Reader(path.parent, destination, options, fields.get("defaults"))
    items = fields["models"].several() if "models" in fields else []
    if not items:
        raise fields.get("models", document).error('no model is named; list some under "models"')
    entries = [entry for item in items for entry in reader.entries(item, len(items) == 1)]
    reader.settings.refuse_unused()
    refuse_clashes(entries)
    refuse_feedback(entries, reader.scans, destination)
    of_zoo = reader.settings.of_zoo(reader.defaults)
    return Zoo(
        mark_crowded(entries),
        path.parent,
        destination,
        of_zoo,
        checks=reader.settings.checks,
        catalogue=reader.catalogue,
    )


def _top_level(document: Node) -> dict[str, Node]:
    fields = document.mapping('a manifest, with its "models",')
    # First, since a later version may have keys that this one would call mistakes.
    is_given = "version" in fields and fields["version"].value is not None
    version = fields["version"].text('"version"') if is_given else str(VERSION)
    if version.removesuffix(".0") != str(VERSION):
        raise fields["version"].error(
            f"this graphmill reads version {VERSION}, not {quoted(version)}; upgrade it"
        )
    for key, node in fields.items():
        if key in Options.model_fields or key == "variants":
            raise node.error(f'"{key}" belongs under "defaults" or in an entry')
        if key not in _TOP_KEYS and not key.startswith("x-"):
            advice = 'use version, defaults or models, or start it with "x-" to hold anchors'
            raise unknown_key(key, node, _TOP_KEYS, advice)
    return fields


class _Reader:
    def __init__(
        self, root: Path, destination: Path, options: Options, defaults: Node | None
    ) -> None:
        self._root = root
        self._destination = destination
        self.settings = Settings(root, options)
        self.catalogue = Catalogue()
        self.scans: dict[tuple[Path, tuple[str, ...]], Node] = {}
        fields = defaults.mapping('"defaults"') if defaults else {}
        for key in fields.keys() & set(_ENTRY_KEYS) - {"variants"}:
            raise fields[key].error(f'"{key}" belongs in an entry under "models"')
        self.defaults = self.settings.layer(fields, ("variants",), of_zoo=True)
        self._variants = self._variants_in(fields) or [Variant()]

    def entries(self, item: Node, is_only: bool) -> Iterator[Entry]:
        fields = item.value if isinstance(item.value, dict) else {"source": item}
        for key in fields.keys() & _SYNONYMS:
            raise fields[key].error(f'unknown key "{key}"; did you mean "{_SYNONYMS[key]}"?')
        own = self.settings.layer(fields, _ENTRY_KEYS)
        if "source" not in fields:
            raise item.error('this entry needs a "source": a file, a folder, a glob or a URL')
        models = self._models(fields)
        for variant in self._variants_in(fields) or self._variants:
            layers = (self.defaults, own, variant.layer)
            options = self.settings.of_model(*layers)
            alone = len(models) == 1 and (is_only or self.settings.are_own(*layers))
            known_failure = _reason(variant.known_failure or fields.get("known_failure"))
            origin = f"{item.where} ({variant.name})" if variant.name else item.where
            for base, source in models:
                name = variant.output(base)
                url = source if isinstance(source, str) else None
                path = local_copy(url, options) if url else Path(source)
                yield Entry(name, path, name, options, base, alone, known_failure, origin, url)

    def _variants_in(self, fields: dict[str, Node]) -> list[Variant]:
        return read_variants(fields["variants"], self.settings) if "variants" in fields else []

    def _models(self, fields: dict[str, Node]) -> list[tuple[str, Path | str]]:
        """Each source, after the name that its output has unless it is a variant."""
        nodes = fields["source"].several() or [fields["source"]]
        excluded = fields["exclude"].several() if "exclude" in fields else []
        globs = [node.text('a glob of "exclude"') for node in excluded]
        models: dict[Path | str, str] = {}
        for node in nodes:
            match = find_match(node, self._root, self._destination, self.catalogue)
            if match.scan:
                self.scans[match.scan] = node
            for below, source in match.models.items():
                whole = str(PurePosixPath(match.prefix, below))
                if not any(matches(name_forms(whole) | name_forms(below), g) for g in globs):
                    models.setdefault(source, _name(fields.get("output"), match, below))
        if not models:
            raise fields["exclude"].error('"exclude" leaves none of the models of this entry')
        return [(name, source) for source, name in models.items()]


def _name(output: Node | None, match: Match, below: str) -> str:
    if output is None or output.value is None:
        return output_name(str(PurePosixPath(match.prefix, below)))
    text = output.text('"output"')
    name = relative_name(text, output)
    if "{name}" in text:
        raise output.error('only the output of a variant can hold "{name}"')
    if text.lower().endswith(ARCHIVE_SUFFIX):
        raise output.error(f"the output {quoted(text)} {NO_ARCHIVE_OUTPUT}")
    if not text.lower().endswith(".onnx"):
        return output_name(str(PurePosixPath(name, below)))
    if len(match.models) > 1:
        raise output.error(
            f"{quoted(text)} is one file, but there are several models; give a folder"
        )
    return output_name(name)


def _reason(node: Node | None) -> str | None:
    if node is None or node.value is None:
        return None
    text = " ".join(node.text('"known_failure"').split())
    if text.lower() in ("false", "no", "off"):
        return None
    return "no reason is given" if text.lower() in ("true", "yes", "on") else text
