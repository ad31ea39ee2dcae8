"""YAML as a tree whose nodes know their lines.

Scalars stay text, so that the option decides what `no` or `010` means. The tree is built from the
parser's events, since PyYAML's composer overflows the C stack on deep nesting.
"""

import codecs
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from graphmill.planning.errors import UsageError

_MAX_BYTES = 32 << 20
_MAX_WEIGHT = 5_000_000
_MAX_DEPTH = 32
_NULLS = ("", "~", "null", "Null", "NULL")
_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "seq", "map")}
_CURLY_QUOTES = re.compile("[\u201c\u201e](.*)[\u201c\u201d]|[\u2018\u201a](.*)[\u2018\u2019]")
"""What word processors and chat programs make of quotes."""
_ODD_BLANK = re.compile(r"[^\S \t]|[\u200b-\u200d\u2060\ufeff]")

BACKSLASH_ADVICE = 'a backslash in double quotes starts an escape; write paths with "/"'


@dataclass(frozen=True, slots=True)
class Node:
    value: "str | list[Node] | dict[str, Node] | None"
    file: str
    line: int
    """For a value in a mapping, that of its key."""
    weight: int = 1
    """Roughly the number of values in it, once its aliases are written out."""
    height: int = 0

    @property
    def where(self) -> str:
        return f"{self.file}:{self.line}"

    def error(self, message: str) -> UsageError:
        return UsageError(f"{self.where}: {message}")

    def plain(self) -> object:
        if isinstance(self.value, list):
            return [item.plain() for item in self.value]
        if isinstance(self.value, dict):
            return {key: item.plain() for key, item in self.value.items()}
        return self.value

    def text(self, what: str) -> str:
        if not isinstance(self.value, str) or not self.value.strip():
            raise self.error(f"{what} should be text, but it is {self._kind()}")
        if "\0" in self.value:
            raise self.error(f"{what} holds a null character")
        return self.value

    def several(self) -> "list[Node]":
        """One value may stand where a list is allowed."""
        if isinstance(self.value, list):
            return self.value
        return [] if self.value is None else [self]

    def mapping(self, what: str) -> "dict[str, Node]":
        if not isinstance(self.value, dict | None):
            raise self.error(f'{what} should be lines of "key: value", but it is {self._kind()}')
        return self.value or {}

    def _kind(self) -> str:
        if isinstance(self.value, str) and self.value.strip():
            return quoted(self.value)
        if isinstance(self.value, list | dict):
            return "a list" if isinstance(self.value, list) else "a mapping"
        return "empty"


def quoted(text: str) -> str:
    """Short, and on one line."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:200])
    return f'"{shown}{"..." if len(text) > 200 else ""}"'


def suggestion(word: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    spellings = {name.lower(): name for name in known}
    nearest = get_close_matches(word[:200].lower(), spellings, n=1)
    return f"; did you mean {quoted(spellings[nearest[0]])}?" if nearest else ""


def unknown_key(key: str, node: Node, known: Collection[str], otherwise: str) -> UsageError:
    return node.error(f"unknown key {quoted(key)}{suggestion(key, known) or f'; {otherwise}'}")


def read_document(path: Path) -> Node:
    """Raises UsageError."""
    file, text = _shown(path), _read_text(path)
    events = yaml.parse(text, Loader=getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    try:
        return _Composer(file, events).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(file, text, error) from None
    except UnicodeDecodeError:  # The parser lets through a tag whose %-escapes are not UTF-8.
        raise UsageError(f'{file}: a manifest has no tags; quote text with "!"') from None
    except yaml.reader.ReaderError as error:
        bad = chr(error.character)
        line = text.count("\n", 0, max(0, text.find(bad))) + 1
        raise UsageError(f"{file}:{line}: YAML allows no character {quoted(bad)}") from None


def _shown(path: Path) -> str:
    try:
        return str(path.relative_to(Path.cwd()))
    except (ValueError, OSError):
        return str(path)


def _read_text(path: Path) -> str:
    if not path.is_file():
        raise UsageError(f"{path} is not a regular file")
    if path.stat().st_size > _MAX_BYTES:
        raise UsageError(f"{path} is over {_MAX_BYTES >> 20} MiB; name models by folder or glob")
    data = path.read_bytes()
    # Windows PowerShell writes UTF-16.
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if is_wide else "utf-8").removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{_shown(path)}:{line}: this is not UTF-8; save it as UTF-8") from None


def _syntax_error(file: str, text: str, error: yaml.MarkedYAMLError) -> UsageError:
    problem = error.problem or "this is not YAML"
    # What was left open is noticed only further down.
    is_open = any(sign in problem for sign in ("end of stream", "':'", "','"))
    mark = (error.context_mark if is_open else None) or error.problem_mark
    number = mark.line if mark else 0
    lines = text.splitlines()[: number + 1]
    line = "".join(lines[number:])
    if "\t" in line[: len(line) - len(line.lstrip(" \t-"))]:
        problem = "YAML allows no tab here; indent with spaces"
    elif "alias" in (error.context or ""):
        problem = 'a value that starts with "*" is an alias in YAML; put a glob in quotes'
    elif "escape" in problem or "hex" in problem:
        problem = BACKSLASH_ADVICE
    elif line.lstrip().startswith("```"):
        problem = "this is Markdown's fence; remove it and the closing one"
    elif odd := next(filter(None, map(_ODD_BLANK.search, lines[number::-1][:2])), None):
        number -= odd.string != line  # The parser may notice it only on the next line.
        problem = f"{quoted(odd[0])} looks like a space, but is none to YAML; type a space"
    elif re.match(r"[\s-]*\w+[:\uff1a]\S|[\s-]*\w+\uff1a", line):
        problem = 'write ": " after a key, with the space'
    else:
        problem += '; check the indentation, and quote text that has ": ", brackets or braces'
    return UsageError(f"{file}:{number + 1}: {problem}")


def _unquoted_value(text: str) -> str | None:
    text = text.strip()  # YAML itself leaves no-break spaces.
    if quoted_text := _CURLY_QUOTES.fullmatch(text):
        return quoted_text[1] or quoted_text[2] or ""
    return None if text in _NULLS else text


def _shallow(node: Node, depth: int) -> Node:
    if depth > _MAX_DEPTH:
        raise node.error("this is nested too deeply for a manifest")
    return node


class _Composer:
    def __init__(self, file: str, events: Iterator[yaml.Event]) -> None:
        self._file = file
        self._events = events
        self._anchors: dict[str, Node] = {}
        self._weight = 0

    def document(self) -> Node:
        root = Node(None, self._file, 1)
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self._node(next(self._events), 0)
                if root.value is None:
                    root = node
                elif node.value is not None:
                    raise node.error('a manifest is one document; remove the "---" above')
        return root

    def _node(self, event: yaml.Event, depth: int) -> Node:
        assert isinstance(event, yaml.NodeEvent) and event.start_mark is not None
        here = Node(None, self._file, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            node = self._alias(str(event.anchor), here)
            return _shallow(node, depth + node.height)
        _shallow(here, depth)
        if (tag := getattr(event, "tag", None)) and tag not in _TAGS:
            raise here.error(f'a manifest has no tags such as {quoted(tag)}; quote text with "!"')

        before = self._weight
        value: str | list[Node] | dict[str, Node] | None
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style or tag else _unquoted_value(event.value)
            self._weigh(len(event.value) // 64, here)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = list(self._children(depth))
        else:
            value = self._mapping(self._children(depth))
        self._weigh(1, here)
        inner = (
            value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        )
        height = max((child.height + 1 for child in inner), default=0)
        node = Node(value, here.file, here.line, self._weight - before, height)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _alias(self, name: str, here: Node) -> Node:
        if name not in self._anchors:
            hint = suggestion(name, self._anchors) or "; put a glob in quotes"
            raise here.error(f"no anchor {quoted(name)} is complete above this alias{hint}")
        self._weigh(self._anchors[name].weight, here)
        return replace(self._anchors[name], line=here.line)

    def _weigh(self, weight: int, here: Node) -> None:
        self._weight += weight
        if self._weight > _MAX_WEIGHT:
            raise here.error(f"with its aliases written out, it has over {_MAX_WEIGHT:,} values")

    def _children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _mapping(self, children: Iterator[Node]) -> dict[str, Node]:
        own: dict[str, Node] = {}
        for key in children:
            name, node = key.text("a key"), next(children)
            if name in own:
                raise key.error(f"the key {quoted(name)} is already on line {own[name].line}")
            own[name] = node if node.line == key.line else replace(node, line=key.line)
        merged: dict[str, Node] = {}
        for source in reversed(own.pop("<<").several()) if "<<" in own else ():
            merged |= source.mapping('what "<<" merges')
        return merged | own
