"""The pages of the manual, and the examples in them."""

import re
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@dataclass(frozen=True)
class Block:
    line: int
    language: str
    text: str
    quoted_from: Path | None = None


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page):
    """Fenced and indented code, and as commands the code in a table's column `graphmill`."""
    before, heads, cells = "", [], []
    for token in tokens(page):
        if token.type in ("fence", "code_block"):
            origin = re.match(r"<!-- From (\S+) -->", before)
            yield Block(token.map[0] + 1, token.info, token.content, origin and ROOT / origin[1])
        elif token.type == "tr_open":
            line, cells = token.map[0] + 1, []
        elif token.type == "inline":
            cells.append(token.content)
        elif token.type == "thead_close":
            heads = list(cells)
        elif token.type == "table_close":
            heads = []
        elif token.type == "tr_close" and "graphmill" in heads:
            for code in re.findall("`(.+?)`", cells[heads.index("graphmill")]):
                start = "graphmill optimize model.onnx small.onnx " * code.startswith("--")
                yield Block(line, "sh", start + code)
        before = token.content


def links(page):
    for token in tokens(page):
        for part in token.children or ():
            if target := part.attrs.get("href") or part.attrs.get("src"):
                yield target


def anchors(page):
    """As GitHub makes them."""
    parsed = tokens(page)
    titles = [parsed[i + 1].content for i, t in enumerate(parsed) if t.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
