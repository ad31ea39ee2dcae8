"""Changes to a protobuf message, and the other encodings that it can have."""

import struct
from collections.abc import Iterator, Sequence
from random import Random

from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import Message

from fuzzing.parsers.mutations import mutate_bytes, mutate_integer, mutate_text, some_float, wrapped

_VARINT, _FIXED64, _DELIMITED, _GROUP, _GROUP_END, _FIXED32 = range(6)
_WIDTHS = {Field.TYPE_FLOAT: (_FIXED32, 4), Field.TYPE_DOUBLE: (_FIXED64, 8)}
_TEXT_TYPES = (Field.TYPE_STRING, Field.TYPE_BYTES)
_UNKNOWN = 1000


def mutate_message(root: Message, rng: Random, words: Sequence[str]) -> None:
    """Change one field, somewhere. Text is often another name of the same model."""
    messages = list(_messages(root))
    message, kind = rng.choice(messages), rng.choice(messages).DESCRIPTOR
    present = [field for field, _ in message.ListFields()]
    field = rng.choice(present if present and rng.random() < 0.7 else message.DESCRIPTOR.fields)
    held = getattr(message, field.name)
    if rng.random() < 0.15:
        if field.is_repeated and held:
            del held[rng.randrange(len(held))]
        else:
            message.ClearField(field.name)
    elif field.message_type:
        donors = [each for each in messages if each.DESCRIPTOR is field.message_type]
        content = rng.choice(donors).SerializeToString() if donors else b""
        (held.add() if field.is_repeated else held).MergeFromString(content)
    else:
        donor = rng.choice([each for each in messages if each.DESCRIPTOR is kind])
        names = [value for _, value in donor.ListFields() if isinstance(value, str)]
        words = names if names and rng.random() < 0.5 else words
        if not field.is_repeated:
            setattr(message, field.name, _scalar(field, held, rng, words))
        elif held and rng.random() < 0.7:
            at = rng.randrange(len(held))
            held[at] = _scalar(field, held[at], rng, words)
        else:
            held.append(_scalar(field, None, rng, words))


def _messages(message: Message) -> Iterator[Message]:
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for item in value if field.is_repeated else [value]:
                yield from _messages(item)


def _scalar(field: Field, old: object, rng: Random, words: Sequence[str]) -> object:
    if field.type == Field.TYPE_STRING:
        return mutate_text(old if isinstance(old, str) else "", rng, words)
    if field.type == Field.TYPE_BYTES:
        return mutate_bytes(old if isinstance(old, bytes) and old else b"bytes", rng)
    if field.type in _WIDTHS:
        return some_float(rng)
    if field.enum_type:
        return rng.choice(field.enum_type.values).number
    number = mutate_integer(old if isinstance(old, int) else 0, rng)
    if field.type == Field.TYPE_UINT64:
        return number % 2**64
    return wrapped(number, 32 if field.type == Field.TYPE_INT32 else 64)


def encode_oddly(message: Message, rng: Random, rate: float) -> bytes:
    """Bytes that protobuf parses as this message, but for unknown fields, and no writer emits.

    At this rate fields are shuffled, lists are split or unpacked, a submessage comes in two parts,
    a scalar follows one that it overrides, and lengths have more digits than they need.
    """
    return b"".join(_records(message, rng, rate))


def _records(message: Message, rng: Random, rate: float) -> list[bytes]:
    queues = [list(_field(field, value, rng, rate)) for field, value in message.ListFields()]
    if rng.random() < rate / 4:
        queues.append([_unknown(rng)])
    if rng.random() >= rate:
        return [record for queue in queues for record in queue]
    turns = [iterator for queue in queues for iterator in [iter(queue)] * len(queue)]
    rng.shuffle(turns)
    return [next(iterator) for iterator in turns]


def _field(field: Field, value: object, rng: Random, rate: float) -> Iterator[bytes]:
    def is_odd() -> bool:
        return rng.random() < rate

    def delimited(content: bytes) -> bytes:
        length = _varint(len(content), digits=5 if is_odd() else 0)
        return _varint(field.number << 3 | _DELIMITED) + length + content

    def parts(pieces: list[bytes]) -> list[bytes]:
        at = rng.choice([0, 1, len(pieces) - 1, len(pieces), rng.randint(0, len(pieces))])
        return [b"".join(pieces[:at]), b"".join(pieces[at:])]

    items = list(value) if field.is_repeated else [value]
    if field.message_type:
        for item in items:
            records = _records(item, rng, rate)
            is_merged = not field.is_repeated and is_odd()
            yield from map(delimited, parts(records) if is_merged else [b"".join(records)])
    elif field.type in _TEXT_TYPES:
        if not field.is_repeated and is_odd():
            yield delimited(b"?" * rng.choice([0, 3, 2000]))
        yield from (delimited(item.encode() if isinstance(item, str) else item) for item in items)
    else:
        wire_type, width = _WIDTHS.get(field.type, (_VARINT, 0))
        tag = _varint(field.number << 3 | wire_type)
        numbers = [_float(item, width) if width else _varint(item) for item in items]
        if not field.is_repeated:
            yield from [tag + (bytes(width) or b"\1")] * is_odd() + [tag + numbers[0]]
        elif field.is_packed == is_odd():
            yield from (tag + number for number in numbers)
        else:
            yield from map(delimited, parts(numbers) if is_odd() else [b"".join(numbers)])


def _unknown(rng: Random) -> bytes:
    def tag(wire_type: int, number: int = _UNKNOWN) -> bytes:
        return _varint(number << 3 | wire_type)

    # What looks like a graph, a tensor or data is none inside a group, or with another wire type.
    large = tag(_DELIMITED, rng.choice([1, 5, 7, 9])) + _varint(2000) + b"\xff" * 2000
    return rng.choice(
        [
            tag(_VARINT) + _varint(-1),
            tag(_FIXED32, rng.choice([_UNKNOWN, 9, 25])) + bytes(4),
            tag(_FIXED64) + bytes(8),
            tag(_DELIMITED) + _varint(2000) + b"\xff" * 2000,
            tag(_GROUP) + large + tag(_GROUP) + tag(_GROUP_END) + tag(_GROUP_END),
        ]
    )


def _float(number: float, width: int) -> bytes:
    return struct.pack("<f" if width == 4 else "<d", number)


def _varint(number: int, digits: int = 0) -> bytes:
    number %= 2**64
    count = max(digits, -(-number.bit_length() // 7), 1)
    return bytes(number >> 7 * i & 0x7F | (0x80 if i < count - 1 else 0) for i in range(count))
