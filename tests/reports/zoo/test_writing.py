from datetime import timedelta

import pandas as pd
import pytest
from zoo_results import AWKWARD_TEXTS, STARTED, built, failed, run

from graphmill.planning.destinations import open_destination
from graphmill.reports.zoo import reports_are_current, write_reports


@pytest.fixture
def destination(tmp_path):
    return open_destination(str(tmp_path))


def table(destination, name):
    return pd.read_parquet(destination.folder / ".graphmill/tables" / name)


def test_all_runs_read_as_one_table(destination):
    days = [STARTED + timedelta(days=n) for n in range(3)]
    models = [failed("a"), built("a"), built("a", status="up-to-date")]
    for day, model in zip(days, models, strict=True):
        write_reports(destination, run(model, started=day), None)
    history = table(destination, "models")
    assert list(history.run) == days
    assert list(history.status) == ["failed", "verified", "up-to-date"]
    assert list(history.nodes_after.fillna(-1)) == [-1, 600, 600]
    assert set(history.format_version) == {1}
    passes = table(destination, "passes")
    assert passes[["run", "name", "nodes_removed", "cached", "fired"]].values.tolist() == [
        [days[1], "fold", 200, True, 0],
        [days[1], "fuse", 400, False, 50],
    ]


def test_users_text_stays_text(destination):
    texts = [*AWKWARD_TEXTS, "NA", "1e5", "a\nb"]
    write_reports(destination, run(*(failed(text, reason=text) for text in texts)), None)
    models = table(destination, "models")
    assert list(models.model) == list(models.reason) == texts


def test_old_tables_go(destination):
    destination.write(".graphmill/tables/notes.parquet", b"mine")
    for day in (0, 2, 8):
        write_reports(destination, run(built(), started=STARTED + timedelta(days=day)), None, 7)
    for name in ("models", "passes"):
        assert set(table(destination, name).run.dt.day) == {19, 25}
    assert destination.read(".graphmill/tables/notes.parquet") == b"mine"


def test_the_page_names_no_path(destination):
    write_reports(destination, run(built()), None)
    assert str(destination.folder.parent).encode() not in destination.read("report.html")


def test_a_report_that_cannot_be_written_is_a_warning(destination):
    (destination.folder / "report.html").mkdir()
    write_reports(destination, result := run(built()), None)
    assert result.warnings == ["could not write report.html: Is a directory"]
    assert b"Is a directory" in destination.read(".graphmill/summary.md")
    assert len(table(destination, "models")) == 1
    assert not reports_are_current(destination, result, None)


def test_a_page_of_the_users_stays(destination):
    destination.write("report.html", b"<p>mine")
    write_reports(destination, result := run(built()), None)
    assert "graphmill did not write" in result.warnings[0]
    assert destination.read("report.html") == b"<p>mine"


def test_when_the_reports_are_current(destination):
    write_reports(destination, first := run(built("a"), built("b")), None)
    idle = [built(name, status="up-to-date", seconds=0) for name in "ab"]
    assert reports_are_current(destination, run(*idle), first)
    assert reports_are_current(destination, run(idle[1], left_out=["a"]), first)
    assert not reports_are_current(destination, run(idle[0], orphans=["b"]), first)
    # As after a run that was killed between its record and its reports.
    later = run(idle[0], built("b", status="up-to-date", nodes_after=5))
    assert not reports_are_current(destination, later, later)
    destination.remove("report.html")
    assert not reports_are_current(destination, run(*idle), first)
