"""Version 1 of an archive's header and tables.

It repeats the cache's layout on purpose: the cache may change with any release, but no archive.
"""

import re
from types import NoneType
from typing import Any

from graphmill.ir import DType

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

_TEXT = re.compile(r"[^\ud800-\udfff]*")
_ESCAPED_BYTES = re.compile(r"[^\ud800-\udc7f\udd00-\udfff]*")
_DTYPES = "|".join(map(str, DType))
_PLAIN_FORMS = {int: range(-(2**63), 2**63), str: _TEXT}
"""JSON holds more numbers and texts than protobuf does."""

# The forms of what is JSON, as `fits` reads them.
METADATA = {str: str}
CONTAINERS = [re.compile(f"sequence|optional|sparse|opaque:{_TEXT.pattern}|map:({_DTYPES})")]
DECLARED = {
    "dtype": str,
    "dims": (NoneType, [(int, str, NoneType)]),
    "containers": (NoneType, CONTAINERS),
    "denotations": (NoneType, [str]),
}
CELLS = {"marks": dict, "extra": dict, "metadata": METADATA, "declared": DECLARED}
SPARSE = {"values": int, "indices": int, "shape": [int]}
ATTRIBUTE_ITEMS = {
    "float": (float, int),
    "int": int,
    "string": _ESCAPED_BYTES,
    "tensor": int,
    "graph": int,
    "sparse_tensor": SPARSE,
    "type_proto": DECLARED,
}
HEADER_FIELDS = {
    "opsets": {str: range(2**31)},
    "ir_version": range(2**63),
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
    "key": [str, str, str],
    "graph": int,
    "header": HEADER_FIELDS,
    "attributes": {str: (NoneType, dict)},
}
HEADER = {**HEADER_FIELDS, "functions": [_FUNCTION], "graphs": [_GRAPH]}

# The keys of `extra` and `marks` that inference, the pipeline and the exporter read.
MESSAGES = [dict]
"""The field of that name in ONNX's message, as protobuf's JSON."""
HEADER_EXTRA = {
    "data_file": str,
    "varints": {str: int},
    "training_info": MESSAGES,
    "configuration": MESSAGES,
}
GRAPH_EXTRA = {
    "quantization_annotation": MESSAGES,
    "value_info": MESSAGES,
    "input_order": [str],
    "input_descriptions": {str: [str, METADATA]},
}
NODE_EXTRA = {"device_configurations": MESSAGES}
HEADER_MARKS = {"equal_dims": [str], "avoid_ops": [str], "ledger": ()}


def fits(value: Any, form: Any) -> bool:
    """A form is a type, a range, a pattern, a tuple of choices, `[item]`, `{str: item}`, or a list
    or dictionary with the form of each place."""
    if isinstance(form, type):
        return fits(value, _PLAIN_FORMS[form]) if form in _PLAIN_FORMS else type(value) is form
    if isinstance(form, range):
        return type(value) is int and value in form
    if isinstance(form, re.Pattern):
        return type(value) is str and form.fullmatch(value) is not None
    if isinstance(form, tuple):
        return any(fits(value, choice) for choice in form)
    if isinstance(form, list):
        if not isinstance(value, list):
            return False
        forms = form * len(value) if len(form) == 1 else form
        return len(value) == len(forms) and all(map(fits, value, forms))
    if not isinstance(value, dict):
        return False
    if str in form:
        return all(fits(key, str) and fits(item, form[str]) for key, item in value.items())
    return value.keys() <= form.keys() and all(fits(value.get(k), f) for k, f in form.items())
