"""The reports of a run over a zoo. Importing this loads neither pandas nor Jinja."""

from graphmill.reports.zoo.markdown import markdown_passes, markdown_summary
from graphmill.reports.zoo.writing import load_libraries, reports_are_current, write_reports

__all__ = [
    "load_libraries",
    "markdown_passes",
    "markdown_summary",
    "reports_are_current",
    "write_reports",
]
