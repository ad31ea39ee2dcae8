"""The HTML page: one file, which loads nothing and needs its script only to sort and filter."""

from base64 import b64encode
from collections import Counter
from functools import cache
from hashlib import sha256
from importlib.resources import files

from jinja2 import Environment, FunctionLoader, StrictUndefined
from markupsafe import Markup

from graphmill.planning.results import ModelResult
from graphmill.reports import figures
from graphmill.reports.zoo import charts, wording
from graphmill.reports.zoo.changes import signature
from graphmill.reports.zoo.overview import Overview

ROWS = 10_000
DETAILS = 200
ITEMS = 100
"""Of each list, such as that of the failures."""
_TEXT_LENGTH = 1000


def render_page(zoo: Overview, title: str) -> str:
    ranked = zoo.by_importance()
    floats = [m for m in zoo.published if m.max_error is not None and not m.low_precision]
    script = _asset("page.js")
    return (
        _environment()
        .get_template("page.html")
        .render(
            zoo=zoo,
            title=title,
            rows=ranked[:ROWS],
            anchors={model.name: f"m{n}" for n, model in enumerate(ranked[:DETAILS])},
            limit=ITEMS,
            kinds=Counter(change.kind for change in zoo.changes),
            built=sum(map(zoo.was_built, zoo.published)),
            worst=max(floats, key=lambda model: model.max_error or 0, default=None),
            warnings=[(model, note) for model in zoo.result.models for note in model.warnings],
            style=Markup(_asset("page.css")),
            script=Markup(script),
            script_digest=b64encode(sha256(script.encode()).digest()).decode(),
        )
    )


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FunctionLoader(_asset),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_as_one_line,
    )
    environment.globals.update(
        charts=charts, figures=figures, wording=wording, ports=_ports, error_key=_error_key
    )
    environment.filters.update(
        number="{:,}".format, percent=lambda share: f"{min(share, 1):.1%}", share=_share
    )
    return environment


def _asset(name: str) -> str:
    return (files("graphmill.reports.zoo") / "templates" / name).read_text(encoding="utf-8")


def _as_one_line(value: object) -> object:
    """Escaping leaves control characters alone, and one of them reverses the text after it."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return wording.shorten(value, _TEXT_LENGTH)
    return value


def _share(after: int | None, before: int | None) -> float:
    return after / before if after is not None and before else 1


def _error_key(model: ModelResult) -> float | None:
    """Decibels sort among the errors as the share of the signal that they stand for."""
    low = model.low_precision
    return model.max_error if low is None or low.sqnr is None else 10 ** min(-low.sqnr / 20, 9)


def _ports(model: ModelResult) -> list[tuple[str, str, str | None, str | None]]:
    """Role and name, and the signature in the source and in the output. Changes come first."""
    before = {(port.role, port.name): signature(port) for port in model.interface_before}
    after = {(port.role, port.name): signature(port) for port in model.interface_after}
    rows = [(*key, before.get(key), after.get(key)) for key in before | after]
    return sorted(rows, key=lambda row: (row[2] == row[3], row[0]))
