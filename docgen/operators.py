"""`python -m docgen.operators PAGE` rewrites the table of TFLite and Circle operators in a page."""

import sys
from collections import defaultdict
from pathlib import Path

from circle_schema.v0_10 import circle

from graphmill.formats.circle.registry import Custom, Key, own_registry

_NOTICE = "<!-- From here on, written by `make reference` from the registry. Do not edit. -->"


def with_table(page: str) -> str:
    return f"{page[: page.index(_NOTICE)]}{_NOTICE}\n\n{_table()}\n"


def _table() -> str:
    families = defaultdict(list)
    for key, builder in own_registry().builders.items():
        if key != "CUSTOM":  # It only refuses.
            families[type(builder).__module__].append(_label(key))
    rows = ["| Builders | Operators |", "|---|---|"]
    for module, labels in sorted(families.items()):
        path = module.removeprefix("graphmill").replace(".", "/")
        rows.append(f"| [{module.rpartition('.')[2]}](..{path}.py) | {', '.join(sorted(labels))} |")
    return "\n".join([f"{sum(map(len, families.values()))} operators have a builder.", "", *rows])


def _label(key: Key) -> str:
    if isinstance(key, Custom):
        return f"`{key.name}` (custom)"
    only_circle = getattr(circle.BuiltinOperator.BuiltinOperator, key) < 0
    return f"`{key}` (Circle only)" if only_circle else f"`{key}`"


if __name__ == "__main__":
    target = Path(sys.argv[1])
    text = with_table(target.read_text(encoding="utf-8"))
    target.write_text(text, encoding="utf-8", newline="\n")
