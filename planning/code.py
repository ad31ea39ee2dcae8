"""One digest of all the code that can change a result."""

import os
from collections.abc import Iterator
from functools import cache
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path

from blake3 import blake3

PLUGIN_GROUP = "graphmill.plugins"

# In an editable install these do not lie inside the package's own folder.
FOLDERS = (
    "flows",
    "formats",
    "ir",
    "passes",
    "pipeline",
    "planning",
    "reports",
    "runtime",
    "tasks",
)


@cache
def code_digest() -> str:
    """Covers graphmill, its plug-ins and the versions of onnx and onnxruntime. Imports none."""
    plugins = entry_points(group=PLUGIN_GROUP)
    packages = {"graphmill", *(f"graphmill.{folder}" for folder in FOLDERS)}
    packages |= {plugin.module.partition(".")[0] for plugin in plugins}
    files = dict(file for package in packages for file in _source_files(package))

    facts = [*_releases("onnx", "onnx-*"), *_releases("onnxruntime", "onnxruntime*")]
    facts += [f"{plugin.name} = {plugin.value}" for plugin in plugins]
    facts += [f"{name} {blake3(path.read_bytes()).hexdigest()}" for name, path in files.items()]
    return blake3(os.fsencode("\n".join(sorted(set(facts))))).hexdigest()


def _source_files(package: str) -> Iterator[tuple[str, Path]]:
    """Each file under a name that does not depend on where the package is installed."""
    spec = find_spec(package)
    if spec is None:
        return
    prefix = package.replace(".", "/")
    if spec.submodule_search_locations is None and spec.origin and Path(spec.origin).is_file():
        yield prefix, Path(spec.origin)
    for root in spec.submodule_search_locations or ():
        for folder, folders, names in os.walk(root):
            folders[:] = [name for name in folders if name != "__pycache__" and name[0] != "."]
            inner = folder[len(root) :].replace(os.sep, "/")
            for name in names:
                # Editors leave dangling links with names such as `.#rules.py`.
                if name.endswith((".py", ".so", ".pyd")) and name[0] != ".":
                    yield f"{prefix}{inner}/{name}", Path(folder, name)


def _releases(package: str, pattern: str) -> list[str]:
    """Found by pattern, since onnxruntime is also distributed as onnxruntime-gpu and the like."""
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        return []
    return [path.name for path in Path(spec.origin).parents[1].glob(f"{pattern}.*-info")]
