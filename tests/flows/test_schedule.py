import signal
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import httpx
import pytest
from builds import finish, flow_runs, is_running, save_zoo, start_optimize, wait_for
from schedules import FAR_AWAY, running_schedule, start_schedule

from graphmill.cli import main
from graphmill.flows.timetable import Timetable, find_timezone
from graphmill.planning.errors import UsageError
from graphmill.planning.options import Options


def timetable(destination="/out", **options):
    return Timetable("/zoo", str(destination), Options(**options), FAR_AWAY, "UTC")


@pytest.mark.parametrize(
    ("cron", "message"),
    [
        ("", "has 0 fields"),
        ("0 2 * *", "has 4 fields"),
        ("0 0 2 * * *", "has 6 fields"),
        ("0 25 * * *", "not a valid"),
        ("*/0 * * * *", "not a valid"),
        ("H 2 * * *", "not a valid"),
        ("@reboot", "not a valid"),
        ("0 0 30 2 *", "never comes"),
    ],
)
def test_a_bad_cron_line_is_refused(cron, message):
    from graphmill.flows.deployment import check_cron

    with pytest.raises(UsageError, match=message):
        check_cron(cron)


@pytest.mark.parametrize("cron", ["0 2 * * *", "*/15 9-17 * * mon-fri", "@daily", FAR_AWAY])
def test_a_good_cron_line_is_taken(cron):
    from graphmill.flows.deployment import check_cron

    check_cron(cron)


def test_a_time_zone_is_found_in_any_case_or_suggested():
    assert find_timezone("europe/paris") == "Europe/Paris"
    with pytest.raises(UsageError, match='did you mean "Asia/Tokyo"'):
        find_timezone("Tokyo")
    with pytest.raises(UsageError, match="give a name such as"):
        find_timezone("+02:00")


def test_a_destination_has_one_name_however_it_is_spelt(tmp_path):
    (tmp_path / "link").symlink_to(real := tmp_path / "a <b> & 100%")
    spellings = (real, f"{real}/", tmp_path / "link")
    [name] = {timetable(place).name for place in spellings}
    assert name.startswith("a-b-100-")
    assert timetable("/x/out").name != timetable("/y/out").name


def test_a_run_from_the_ui_may_select_models_and_nothing_else():
    from graphmill.flows.deployment import options_of_run

    def ask(options, **ends):
        parameters = {"source": "/zoo", "destination": "/out", "options": options, **ends}
        return options_of_run(timetable(opset=18), parameters)

    assert ask({"only": ["bert"], "force": True}) == Options(opset=18, only="bert", force=True)
    whole_form = Options(opset=18).model_dump(mode="json")
    assert ask(whole_form).model_fields_set == {"opset"}
    with pytest.raises(UsageError, match="cannot change destination, opset,"):
        ask({"opset": 20}, destination="/other")
    with pytest.raises(UsageError, match=r"options\.jobs"):
        ask({"jobs": 0})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["zoo", "out"], "--cron"),
        (["missing", "out", "--cron", FAR_AWAY], "does not exist"),
        (["zoo", "out", "--cron", FAR_AWAY, "--timezone", "Mars"], "time zone"),
        (["zoo", "out", "--cron", FAR_AWAY, "--jobs", "0"], "--jobs"),
        (["zoo", "out", "--cron", FAR_AWAY, "--port", "70000"], "--port"),
        pytest.param(["zoo", "out", "--cron", "0 25 * * *"], "--cron", marks=pytest.mark.slow),
        pytest.param(
            ["zoo", "out", "--cron", FAR_AWAY, "--passes", "nonsense"],
            "unknown pass",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_wrong_request_starts_nothing(tmp_path, monkeypatch, capsys, arguments, message):
    save_zoo(tmp_path / "zoo", "m")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRAPHMILL_HOME", str(tmp_path / "home"))
    assert (
        main(
            ["schedule", "--port", "0", *arguments]
            if "--port" not in arguments
            else ["schedule", *arguments]
        )
        == 2
    )
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()
    assert not (tmp_path / "home" / "history" / "server.log").exists()


@pytest.mark.slow
def test_a_schedule_skips_cancels_and_survives_a_kill(tmp_path, private_home):
    save_zoo(tmp_path / "zoo", "hang")
    marker = tmp_path / "hanging"
    flags = ["--cron", FAR_AWAY, "--now", "--passes", "misbehave:marker=hanging"]
    with running_schedule(tmp_path, *flags, "--timezone", "Asia/Tokyo") as schedule:
        idle = set(schedule.processes())
        assert schedule.listening() == ["127.0.0.1"]
        second = start_schedule(tmp_path, *flags, log="second.log")
        assert second.wait(timeout=120) == 2
        assert "running already" in (tmp_path / "second.log").read_text()
        wait_for(marker.exists)
        marker.unlink()
        [first] = schedule.runs("Running")
        upcoming = wait_for(lambda: schedule.runs("Scheduled"), pause=0.5)
        assert "-02-28T15:00:00" in upcoming[0]["expected_start_time"]

        deployment = schedule.deployment()["id"]
        often = [{"schedule": {"interval": 4}}]
        schedule.api.post(f"/deployments/{deployment}/schedules", json=often).raise_for_status()
        schedule.wait_for_line("Skipped a run, since the run before it had not ended")
        assert schedule.runs("Skipped")[0]["name"] == "zoo to out"
        assert [run["id"] for run in schedule.runs("Running", "Pending")] == [first["id"]]

        workers = set(schedule.processes()) - idle
        schedule.post(f"/flow_runs/{first['id']}/set_state", state={"type": "CANCELLING"})
        assert schedule.ended(first)["state_name"] == "Cancelled"
        assert workers and wait_for(lambda: not any(map(is_running, workers)), 30)

        wait_for(marker.exists)
        marker.unlink()
        [killed] = schedule.runs("Running")
        schedule.stop(signal.SIGKILL)

    password = {"GRAPHMILL_UI_PASSWORD": "me:secret"}
    with running_schedule(tmp_path, *flags, "--direct", **password) as schedule:
        assert httpx.post(f"{schedule.url}/api/flows/count", trust_env=False).status_code == 401
        wait_for(marker.exists)
        assert schedule.deployment()["id"] == deployment
        [only] = schedule.deployment()["schedules"]
        assert only["schedule"]["cron"] == FAR_AWAY
        assert [run["id"] for run in schedule.runs("Crashed")] == [killed["id"]]
        for run in schedule.runs("Scheduled", "Late"):
            assert datetime.fromisoformat(run["expected_start_time"]) > datetime.now(UTC)
            assert "-02-2" in run["expected_start_time"]
        assert schedule.stop(signal.SIGTERM) == 0
    assert "Traceback" not in schedule.log.read_text()
    states = [state for _, state in flow_runs(private_home)]
    assert "Scheduled" not in states
    assert [state for name, state in flow_runs(private_home) if name == "zoo to out"][
        -1
    ] == "Cancelled"


@pytest.mark.slow
def test_a_run_deletes_the_history_that_is_too_old(tmp_path, private_home):
    def count(query, *values):
        with closing(sqlite3.connect(private_home / "history/prefect.db", timeout=30)) as db, db:
            return len(db.execute(query, values).fetchall())

    save_zoo(tmp_path / "zoo", "ancient", "recent")
    flags = ["--passes", "conv-mul", "--jobs", "1", "--history-days", "7"]
    assert finish(start_optimize(tmp_path, *flags, "--only", "ancient", destination="old"))[0] == 0
    age = (
        "UPDATE flow_run SET end_time = datetime('now', '-8 days') WHERE name IN (?, ?) RETURNING 1"
    )
    assert count(age, "zoo to old", "ancient.onnx") == 2
    assert count("SELECT 1 FROM artifact WHERE data LIKE '%ancient%'") == 2

    assert finish(start_optimize(tmp_path, *flags, "--only", "recent"))[0] == 0
    names = [name for name, _ in flow_runs(private_home)]
    assert "recent.onnx" in names and not {"zoo to old", "ancient.onnx"} & set(names)
    for table in ("artifact", "log", "task_run"):
        assert not count(
            f"SELECT 1 FROM {table} WHERE flow_run_id NOT IN (SELECT id FROM flow_run)"
        )
