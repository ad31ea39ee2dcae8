import sys
import tomllib
from pathlib import Path

from zoo_files import write

from graphmill.planning.code import FOLDERS, code_digest


def test_every_installed_folder_is_covered():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    packages = project["tool"]["setuptools"]["package-dir"]
    assert {"graphmill", *FOLDERS} == set(packages.values())


def test_plugins_count_without_being_imported(tmp_path, monkeypatch):
    plugin = {
        "mine-1.dist-info/METADATA": b"Name: mine\nVersion: 1\n",
        "mine-1.dist-info/entry_points.txt": b"[graphmill.plugins]\nmine = my_rules.all\n",
        "my_rules/__init__.py": b"raise SystemExit",
        "my_rules/all.py": b"",
        "my_rules/deep/helper.py": b"limit = 1",
    }

    def digest_with(folder):
        with monkeypatch.context() as patch:
            patch.syspath_prepend(folder)
            return code_digest.__wrapped__()

    first = digest_with(write(tmp_path / "a", plugin))
    assert first != code_digest.__wrapped__()
    assert first == digest_with(write(tmp_path / "elsewhere", plugin))
    assert first != digest_with(write(tmp_path / "a", {"my_rules/deep/helper.py": b"limit = 2"}))
    assert "my_rules" not in sys.modules
