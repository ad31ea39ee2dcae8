"""Writing to a terminal or a pipe. Users' text goes through here, so it is never markup."""

import json
import os
from collections.abc import Collection, Sequence

from rich.console import Console
from rich.text import Text

FORMAT_VERSION = 1
"""Of every JSON object that a command prints."""

_GAP = "  "


def printable(text: str) -> str:
    """Control characters in a name would otherwise break lines or drive the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def cell(text: object, style: str = "") -> Text:
    """Its style ends with it, also when cells are added together."""
    return Text.assemble((printable(str(text)), style))


class Terminal(Console):
    """Never cuts a line, and falls silent when its reader goes away."""

    def __init__(self, *, stderr: bool = False) -> None:
        super().__init__(stderr=stderr, markup=False, highlight=False, emoji=False)

    def on_broken_pipe(self) -> None:
        # The run goes on and keeps its exit status. Python flushes once more when it exits.
        self.quiet = True
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), self.file.fileno())

    @property
    def arrow(self) -> str:
        return "→" if self.encoding.startswith("utf") else "->"

    def lines(self, lines: Sequence[Text]) -> None:
        """rich takes a millisecond to lay a line out, which a pipe does not need."""
        if self.is_terminal:
            self.print(Text("\n").join(lines), soft_wrap=True)
        else:
            self._write("\n".join(line.plain for line in lines))

    def paragraph(self, text: Text, *, label: Text | None = None) -> None:
        """Wrapped beside its label on a terminal, and one line elsewhere, for grep."""
        label = label or Text()
        room = max(self.width - label.cell_len, 20)
        lines = list(text.wrap(self, room)) if self.is_terminal else [text]
        for line in lines:
            line.rstrip()
        margin = " " * label.cell_len
        self.lines([Text.assemble(margin if n else label, line) for n, line in enumerate(lines)])

    def table(
        self, header: Sequence[str], rows: Sequence[Sequence[Text]], *, right: Collection[int] = ()
    ) -> None:
        """A first cell that would make its row too wide for a terminal gets a line of its own."""
        rows = [[cell(title, "bold") for title in header], *rows]
        widths = [max(row[column].cell_len for row in rows) for column in range(len(header))]
        if self.is_terminal:
            room = self.width - sum(widths[1:]) - len(_GAP) * (len(widths) - 1)
            if room >= len(header[0]):  # Otherwise the rows wrap, whatever we do.
                widths[0] = max(row[0].cell_len for row in rows if row[0].cell_len <= room)
        lines = []
        for row in rows:
            if row[0].cell_len > widths[0]:
                lines.append(row[0])
                row = [Text(), *row[1:]]
            line = Text()
            for column, text in enumerate(row):
                padding = " " * (widths[column] - text.cell_len)
                for part in (padding, text, _GAP) if column in right else (text, padding, _GAP):
                    line.append(part)
            line.rstrip()
            lines.append(line)
        self.lines(lines)

    def json(self, content: dict[str, object] | list[object]) -> None:
        if isinstance(content, dict):
            content = {"format_version": FORMAT_VERSION, **content}
        self._write(json.dumps(content, indent=2, default=str))

    def _write(self, text: str) -> None:
        try:
            print(text, file=self.file, flush=True)
        except BrokenPipeError:
            self.on_broken_pipe()
