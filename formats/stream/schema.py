"""Version 1 of an archive's header and tables.

It repeats the cache's layout on purpose: the cache may change with any release, but no archive.
"""

from types import NoneType
from typing import Any

TABLES_VERSION = 1

# A column's type, with "?" if a cell may be null.
COLUMNS = {
    "nodes": {
        "graph": "int",
        "position": "int",
        "op_type": "text",
        "domain": "text",
        "overload": "text",
        "name": "text",
        "input_count": "int",
        "attributes": "text?",
        "stale": "bool",
        "sources": "list text",
        "rules": "list text",
        "marks": "text?",
        "doc": "text",
        "metadata": "text?",
        "extra": "text?",
    },
    "edges": {
        "graph": "int",
        "name": "text",
        "kind": "text",
        "producer": "int?",
        "slot": "int",
        "consumers": "list int",
        "consumer_slots": "list int",
        "is_output": "bool",
        "constant": "int?",
        "default": "text?",
        "dtype": "text",
        "shape": "list text?",
        "elements": "list text?",
        "containers": "list text",
        "declared": "text?",
        "marks": "text?",
        "doc": "text",
        "metadata": "text?",
    },
    "constants": {
        "dtype": "text",
        "shape": "list int",
        "digest": "text",
        "nbytes": "int",
        "data": "bytes?",
        "external": "text",
        "name": "text",
        "doc": "text",
        "metadata": "text?",
    },
}

# The forms of what is JSON, as `fits` reads them.
METADATA = {str: str}
DECLARED = {
    "dtype": str,
    "dims": (NoneType, [(int, str, NoneType)]),
    "containers": (NoneType, [str]),
    "denotations": (NoneType, [str]),
}
CELLS = {"marks": dict, "extra": dict, "metadata": METADATA, "declared": DECLARED}
SPARSE = {"values": int, "indices": int, "shape": [int]}
ATTRIBUTE_ITEMS = {
    "float": (float, int),
    "int": int,
    "string": str,
    "tensor": int,
    "graph": int,
    "sparse_tensor": SPARSE,
    "type_proto": DECLARED,
}
HEADER_FIELDS = {
    "opsets": {str: int},
    "ir_version": int,
    "producer_name": str,
    "producer_version": str,
    "domain": str,
    "model_version": int,
    "doc": str,
    "metadata": METADATA,
    "extra": dict,
    "marks": dict,
    "source_bytes": int,
    "growth_spent": int,
    "symbols": int,
}
_PORT = {"edge": int, "declared": (NoneType, DECLARED), "doc": str, "metadata": METADATA}
_GRAPH = {
    "name": str,
    "doc": str,
    "metadata": METADATA,
    "extra": dict,
    "inputs": [_PORT],
    "outputs": [_PORT],
}
_FUNCTION = {
    "key": [str],
    "graph": int,
    "header": HEADER_FIELDS,
    "attributes": {str: (NoneType, dict)},
}
HEADER = {**HEADER_FIELDS, "functions": [_FUNCTION], "graphs": [_GRAPH]}


def fits(value: Any, form: Any) -> bool:
    """A form is a type, a tuple of choices, `[item]`, `{str: item}` or the form of each key."""
    if isinstance(form, tuple):
        return any(fits(value, choice) for choice in form)
    if isinstance(form, list):
        return isinstance(value, list) and all(fits(item, form[0]) for item in value)
    if not isinstance(form, dict):
        return type(value) is form
    if not isinstance(value, dict):
        return False
    if str in form:
        return all(fits(item, form[str]) for item in value.values())
    return value.keys() <= form.keys() and all(fits(value.get(k), f) for k, f in form.items())
