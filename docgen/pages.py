"""The reference as Markdown."""

from __future__ import annotations

import difflib
import importlib
import json
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator

from docgen.examples import Example, example_names, run
from docgen.listing import rounded
from graphmill.passes import PassProperty, find_pass
from graphmill.passes.framework.catalogue import Entry, catalogue

_PACKAGE = "graphmill.passes."
_NOTICE = "<!-- Written by `make reference` from the registry and examples/passes. Do not edit. -->"
_TRAITS = {
    PassProperty.CHANGES_INTERFACE: "It may change the interface.",
    PassProperty.WRITES_FILES: "It writes files, on a cache hit too.",
    PassProperty.REQUIRE_STATIC_SHAPE: "It is skipped on a model with dynamic shapes.",
}
_PASSES = """# Pass reference

Each pass runs by name, as [Passes](../passes.md#choosing-passes) describes. The [rules](rules.md)
have their own page.

An example shows what the pass did to its model in [examples/passes](../../examples/passes): `-`
lines are before, `+` lines after, and the others both. Marks, node names and provenance follow a
`#` where they matter. Floats are rounded, and constants of more than six elements show their type
alone."""
_RULES = """# Rule reference

A rule replaces a small pattern of nodes. It runs inside a group of the [pass reference](passes.md),
or alone from `--passes`. One that is off by default runs when `--enable` or `--passes` names it."""


def own_entries(kind: str) -> list[Entry]:
    """Without those of installed plug-ins."""
    entries = [entry for entry in catalogue() if entry.kind == kind]
    return [entry for entry in entries if find_pass(entry.name).__module__.startswith(_PACKAGE)]


def pages() -> dict[str, str]:
    return {"passes.md": _joined(_passes_page()), "rules.md": _joined(_rules_page())}


def _passes_page() -> Iterator[str]:
    entries = own_entries("pass")
    yield _PASSES
    rows = [(f"[`{entry.name}`](#{entry.name})", _prose(entry.summary)) for entry in entries]
    yield _table(("Pass", "Does"), rows)
    for entry in entries:
        yield f"## {entry.name}"
        yield from _description(entry)
        yield from _example(Example.of(entry.name))


def _rules_page() -> Iterator[str]:
    subjects = defaultdict(list)
    for entry in own_entries("rule"):
        module = find_pass(entry.name).__module__
        subjects[module.removeprefix(_PACKAGE).partition(".")[0]].append(entry)
    examples = example_names()
    yield _RULES
    titles = {subject: subject.replace("_", " ").capitalize() for subject in sorted(subjects)}
    rows = [
        (
            f"[{title}](#{subject.replace('_', '-')})",
            str(len(subjects[subject])),
            _prose((importlib.import_module(_PACKAGE + subject).__doc__ or "").partition("\n")[0]),
        )
        for subject, title in titles.items()
    ]
    yield _table(("Subject", "Rules", "Holds"), rows)
    for subject, title in titles.items():
        yield f"## {title}"
        for entry in subjects[subject]:
            yield f"### {entry.name}"
            yield from _description(entry)
            if entry.name in examples:
                yield from _example(Example.of(entry.name))


def _description(entry: Entry) -> Iterator[str]:
    kind = find_pass(entry.name)
    yield _prose(entry.description)
    facts = [f"Class `{entry.class_name}`."] if entry.class_name[0].isupper() else []
    facts += [] if entry.enabled else ["Off by default."]
    facts += [f"Enabling it switches `{name}` off." for name in kind.undoes]
    facts += [text for trait, text in _TRAITS.items() if trait in kind.properties]
    if facts:
        yield " ".join(facts)
    rows = [
        (
            f"`{o.name}`",
            f"`{o.type}`",
            f"`{o.default}`" if o.default else "required",
            _prose(o.help),
        )
        for o in entry.options
    ]
    if rows:
        yield _table(("Option", "Type", "Default", "Meaning"), rows)


def _example(example: Example) -> Iterator[str]:
    outcome = run(example)
    enable = f" --enable {example.enable}" if example.enable else ""
    command = f"`--passes {shlex.quote(example.passes)}{enable}`"
    command += f", after `{example.prepare}`" if example.prepare else ""
    command += f", with {example.samples} calibration samples" if example.samples else ""
    yield f"**Example:** {command}. {_prose(example.remark)}".rstrip()
    yield _fenced("diff", "\n".join(_difference(outcome.before, outcome.after)))
    if outcome.before == outcome.after:
        yield "The model stays as it is."
    yield from (f"It notes: {_prose(note)}" for note in outcome.record.notes)
    for name, result in outcome.record.results.items():
        yield f"It reports, as `{name}`:"
        yield _fenced("json", _json(rounded(result)))
    for name, text in outcome.files.items():
        yield f"It writes `{name}`{':' if text else '.'}"
        if text:
            language = name.rpartition(".")[2]
            yield _fenced(language, _json(json.loads(text)) if language == "json" else text.strip())


def _difference(before: str, after: str) -> Iterator[str]:
    old, new = before.splitlines(), after.splitlines()
    for tag, start, end, first, last in difflib.SequenceMatcher(None, old, new).get_opcodes():
        yield from (f"{' ' if tag == 'equal' else '-'} {line}" for line in old[start:end])
        if tag != "equal":
            yield from (f"+ {line}" for line in new[first:last])


def _json(data: object, indent: str = "") -> str:
    """What fits on a line stays on one."""
    if len(text := json.dumps(data)) <= 90 or not isinstance(data, dict | list):
        return text
    inner = indent + "  "
    if isinstance(data, dict):
        items = [f"{json.dumps(key)}: {_json(item, inner)}" for key, item in data.items()]
    else:
        items = [_json(item, inner) for item in data]
    body = ",\n".join(inner + item for item in items)
    return f"{text[0]}\n{body}\n{indent}{text[-1]}"


def _prose(text: str) -> str:
    """Docstrings hold formulas, whose signs Markdown must not read. Code spans stay."""
    parts = re.split(r"(`[^`]*`)", text)
    parts[::2] = [re.sub(r"([*<\[\\~$]|(?<!\w)_|^[-+>#])", r"\\\1", part) for part in parts[::2]]
    return "".join(parts)


def _table(head: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = [" | ".join(cell.replace("|", "\\|") for cell in row) for row in (head, *rows)]
    lines.insert(1, " | ".join(["---"] * len(head)))
    return "\n".join(f"| {line} |" for line in lines)


def _fenced(language: str, text: str) -> str:
    return f"```{language}\n{text}\n```"


def _joined(blocks: Iterable[str]) -> str:
    return "\n\n".join([_NOTICE, *blocks]) + "\n"
