"""Fields that many of ONNX's messages have in common."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol

import onnx
from google.protobuf import json_format
from google.protobuf.internal.containers import RepeatedCompositeFieldContainer
from google.protobuf.message import Message


class Described(Protocol):
    doc_string: str

    @property
    def metadata_props(self) -> RepeatedCompositeFieldContainer[onnx.StringStringEntryProto]: ...


def text(field: str | bytes) -> str:
    """Protobuf gives bytes for a string field that is not UTF-8, and refuses to write them."""
    return field if isinstance(field, str) else field.decode(errors="backslashreplace")


def read_description(proto: Described) -> tuple[str, dict[str, str]]:
    """The doc string and the metadata."""
    entries = proto.metadata_props
    metadata = {text(entry.key): text(entry.value) for entry in entries} if entries else {}
    return text(proto.doc_string), metadata


def write_description(proto: Described, doc: str, metadata: Mapping[str, str]) -> None:
    if doc:
        proto.doc_string = doc
    for key, value in metadata.items():
        proto.metadata_props.add(key=key, value=value)


def read_extra(proto: Message, *fields: str) -> dict[str, Any]:
    """Those of some lists of messages that are not empty, as JSON."""
    return {
        field: [to_json(item) for item in items]
        for field in fields
        if (items := getattr(proto, field))
    }


def write_extra(proto: Message, extra: Mapping[str, Any], *fields: str) -> None:
    for field in fields:
        for item in extra.get(field, ()):
            json_format.ParseDict(item, getattr(proto, field).add())


def to_json(proto: Message) -> dict[str, Any]:
    return json_format.MessageToDict(proto, preserving_proto_field_name=True)
