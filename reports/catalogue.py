"""What `graphmill passes` says of passes and rules."""

from collections.abc import Sequence
from dataclasses import asdict

from rich.text import Text

from graphmill.passes.framework.catalogue import Entry
from graphmill.reports.terminal import Terminal, cell


def entry_as_json(entry: Entry) -> dict[str, object]:
    return {"class" if key == "class_name" else key: value for key, value in asdict(entry).items()}


def print_catalogue(terminal: Terminal, entries: Sequence[Entry]) -> None:
    width = max((len(entry.name) for entry in entries), default=0) + 2
    for kind, title in (("pass", "Passes"), ("rule", "Rules")):
        terminal.lines([cell(title, "bold")])
        for entry in entries:
            if entry.kind == kind:
                summary = cell(entry.summary) + cell("" if entry.enabled else " (off)", "yellow")
                terminal.paragraph(summary, label=cell(entry.name.ljust(width), "cyan"))
        terminal.lines([Text()])
    terminal.paragraph(cell('"graphmill passes NAME" shows one in full, with its options.', "dim"))


def print_entry(terminal: Terminal, entry: Entry) -> None:
    facts = f"  {entry.kind}, class {entry.class_name}{'' if entry.enabled else ', off by default'}"
    terminal.lines([cell(entry.name, "bold") + cell(facts), Text()])
    terminal.lines([cell(line) for line in entry.description.splitlines()])
    if entry.options:
        terminal.lines([Text(), cell(f"Options (--passes {entry.name}:KEY=VALUE)", "bold")])
    for option in entry.options:
        default = f" = {option.default}" if option.default else " (required)"
        terminal.lines([cell("  ") + cell(option.name, "cyan") + cell(f": {option.type}{default}")])
        if option.help:
            terminal.paragraph(cell(" ".join(option.help.split())), label=cell(" " * 6))
