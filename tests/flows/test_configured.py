import pytest

from graphmill.flows.configured import configured_api_url, without_credentials
from graphmill.flows.environment import private_client_environment
from graphmill.planning.errors import UsageError

PROFILES = """active = "a"
[profiles.a]
PREFECT_API_URL = "profile"
[profiles.b]
PREFECT_API_URL = "chosen"
"""
PLACES = [
    ("home/profiles.toml", PROFILES, "profile"),
    ("pyproject.toml", '[tool.prefect]\napi.url = "pyproject"', "pyproject"),
    ("prefect.toml", '[api]\nurl = "toml"', "toml"),
    (".env", "export PREFECT_API_URL='dotenv'", "dotenv"),
]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PREFECT_API_URL")
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "home"))
    (tmp_path / "home").mkdir()


def test_each_place_overrides_those_that_prefect_reads_later(tmp_path, monkeypatch):
    assert configured_api_url() is None
    for name, text, url in PLACES:
        (tmp_path / name).write_text(text)
        assert configured_api_url() == url
    monkeypatch.setenv("PREFECT_API_URL", "environment")
    assert configured_api_url() == "environment"
    monkeypatch.setenv("PREFECT_API_URL", "")
    assert configured_api_url() is None


def test_the_profile_and_its_file_can_be_chosen(tmp_path, monkeypatch):
    (tmp_path / "mine.toml").write_text(PROFILES)
    monkeypatch.setenv("PREFECT_PROFILES_PATH", "mine.toml")
    monkeypatch.setenv("PREFECT_PROFILE", "b")
    assert configured_api_url() == "chosen"


def test_a_broken_file_is_named(tmp_path):
    (tmp_path / "prefect.toml").write_text("[")
    with pytest.raises(UsageError, match=r"prefect\.toml"):
        configured_api_url()


def test_a_password_is_not_shown():
    assert without_credentials("http://me:pw@127.0.0.1:1/api") == "http://127.0.0.1:1/api"


def test_a_private_run_gets_no_key_of_the_user_and_bypasses_a_proxy(tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_API_KEY", "key")
    monkeypatch.setenv("no_proxy", "intranet")
    settings = private_client_environment(tmp_path, 1, "a:b", verbose=False)
    assert "PREFECT_API_KEY" not in settings
    assert settings["no_proxy"] == "intranet,127.0.0.1"
