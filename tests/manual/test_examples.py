"""Every block of the manual is run, page by page and in order, in a folder of tiny models.

Nothing is contacted. What needs a server, the network, a compiler or a long time goes only through
its program's argument parser, and what needs root through the shell's. Any other block fails.
"""

import argparse
import ast
import configparser
import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
import yaml
from manual_files import write_files
from manual_pages import PAGES, ROOT, blocks

import graphmill
from graphmill import Options
from graphmill.cli import main
from graphmill.cli.app import commands
from graphmill.cli.flags import options_from
from graphmill.formats.circle import default_registry
from graphmill.planning.remote.urls import is_url, parse_url

pytestmark = pytest.mark.slow

AT_HAND = {
    "README.md": "proto = onnx.load('model.onnx')",
    "api.md": "pixels = image_sample(0)['image']",
    "quantization.md": """
model = onnx.load('bert.onnx')
batches = lambda: map(text_sample, range(8))
labelled = [(sample, 0) for sample in batches()]
tokenizer = lambda line, return_tensors: text_sample(len(line))""",
    "state.md": "frames = np.ones((3, 1, 1, 4), np.float32)",
    "verification.md": "ids, mask = text_sample(0).values()",
}
"""What a page's Python takes the reader to have, besides these imports."""
IMPORTS = "import os, graphmill, onnx, numpy as np\n"
IMPORTS += "from manual_files import image_sample, text_sample"

AS_ROOT = {"cp", "mkdir", "python3", "sudo", "useradd"}
ONLY_FOR_BENCHMARKS = ["torch", "transformers", "scipy", "scipy.signal"]
ONLY_FOR_BENCHMARKS += ["sklearn", "sklearn.datasets"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch, capfd):
    write_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.setenv("GRAPHMILL_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    monkeypatch.setattr(default_registry(), "builders", dict(default_registry().builders))
    if page.name != "README.md":  # A server for each command would take ten times as long.
        monkeypatch.setenv("GRAPHMILL_DIRECT", "1")
        monkeypatch.setattr(graphmill, "optimize", partial(graphmill.optimize, direct=True))
    names = {"__name__": "example"}
    exec(f"{IMPORTS}\n{AT_HAND.get(page.name, '')}", names)
    for block in blocks(page):
        try:
            try_block(block, names)
            assert "unverified" not in capfd.readouterr().out
        except BaseException as error:
            error.add_note(f"In the block at {page.name}:{block.line}")
            raise


def try_block(block, names):
    text = block.text
    if block.quoted_from:
        whole = block.quoted_from.read_text(encoding="utf-8")
        assert text in whole  # The page's `pytest` command runs it.
        return
    match block.language:
        case "sh":
            for line in text.replace("\\\n", "").splitlines():
                try_command(line)
        case "console":
            lines = re.findall(r"^\$ (.*)", text, re.MULTILINE)
            assert lines
            for line in lines:
                try_command(line)
        case "python":
            try_python(text, names)
        case "yaml":
            try_yaml(text)
        case "json":
            json.loads(text)
        case "ini":
            settings = configparser.ConfigParser(interpolation=None)
            settings.read_string("[top]\n" + text)
            if line := settings.get("Service", "ExecStart", fallback=None):
                parse_graphmill(shlex.split(line)[1:])
        case "text":
            assert not re.search(r"^(\$|graphmill \w)", text, re.MULTILINE), "mark commands as such"
        case _:
            pytest.fail(f'nothing tries a block of the language "{block.language}"')


def try_python(text, names):
    if "from prefect" in text:  # It needs a server, with which tests/services runs it.
        imports = [n for n in ast.parse(text).body if isinstance(n, ast.Import | ast.ImportFrom)]
        text = "\n".join(map(ast.unparse, imports))
    exec(text, names)


def try_yaml(text):
    content = yaml.safe_load(text)
    if isinstance(content, list):  # The steps of a CI job.
        for step in content:
            try_command(step["run"])
    else:
        Path("manifest.yaml").write_text(text)
        try_command("graphmill optimize manifest.yaml built")


def try_command(line):
    subprocess.run(["bash", "-n", "-c", line], check=True)
    words = shlex.split(line.removesuffix("&"), comments=True)
    while words and re.match(r"[A-Z_]+=", words[0]):
        del words[0]
    if not words:
        return
    program, *arguments = words
    match program.rpartition("/")[2], *arguments:
        case "graphmill", *_:
            try_graphmill(arguments)
        case "prefect", *_:
            parse_prefect(arguments)
        case "python", "-m", module, *rest:
            parse_module(module, rest)
        case "python", "alert.py":
            pass  # The block above it.
        case "pip", "install", *rest:
            try_install(rest)
        case "pytest", *_:
            quick = "examples/plugin" in arguments
            only = [] if quick else ["--collect-only"]
            python("-m", "pytest", "-p", "no:cacheprovider", *only, *arguments, cwd=ROOT)
        case "make", *_:
            subprocess.run(["make", "--dry-run", *arguments], cwd=ROOT, check=True)
        case "cat" | "export", *_:
            subprocess.run(["bash", "-c", line], check=True)
        case name, *_ if name in AS_ROOT:
            for word in words:
                assert not word.startswith("deployments/") or list(ROOT.glob(word)), word
        case _:
            pytest.fail(f"nothing tries the command: {line}")


def python(*arguments, cwd=None):
    subprocess.run([sys.executable, *arguments], cwd=cwd, check=True, timeout=600)


def try_graphmill(arguments):
    if arguments[0] == "ui" or "--custom-ops-library" in arguments or any(map(is_url, arguments)):
        parse_graphmill(arguments)
    elif Path("site").exists():
        python("-m", "graphmill", *arguments)  # This process has looked for plug-ins already.
    else:
        assert main([*arguments, "--dry-run"] if arguments[0] == "schedule" else arguments) == 0


def parse_graphmill(arguments):
    _, bound, _ = commands().parse_args(arguments, exit_on_error=False)
    flags = {name: v for name, v in bound.kwargs.items() if name in Options.model_fields}
    options_from(flags | {"direct": False})  # The variable is the test's, and rules out --shards.
    for url in filter(is_url, arguments):
        parse_url(url)


def parse_prefect(arguments):
    from prefect.cli._app import _app as app

    _, session, _ = app.meta.parse_args(arguments, exit_on_error=False)
    app.parse_args(session.args, exit_on_error=False)
    for word in arguments:
        assert not word.startswith("deployments/") or (ROOT / word).exists(), word
        if word.startswith("options="):
            Options(**json.loads(word.removeprefix("options=")))


def parse_module(module, arguments):
    """Run a module of the clone up to where it has parsed its arguments."""

    class Parsed(Exception):
        pass

    def parse_and_stop(parser, *_):
        assert parser.parse_known_args(arguments)[1] == []
        raise Parsed

    with pytest.MonkeyPatch.context() as patch, mock.patch.dict(os.environ):
        for name in ONLY_FOR_BENCHMARKS:
            patch.setitem(sys.modules, name, mock.MagicMock())
        patch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
        with pytest.raises(Parsed):
            runpy.run_module(module, run_name="__main__")


def try_install(arguments):
    """The files and extras exist. A plug-in gets its entry points, as pip would write them."""
    for word in arguments:
        if word in ("-c", "-r"):
            continue
        name, _, extras = word.removesuffix("]").partition("[")
        if (ROOT / name).is_file():
            continue
        project = tomllib.loads((ROOT / name / "pyproject.toml").read_text())["project"]
        assert not extras or set(extras.split(",")) <= project["optional-dependencies"].keys()
        if "entry-points" in project:
            site = shutil.copytree(ROOT / name, Path("site"))
            (info := site / "plugin-1.dist-info").mkdir()
            (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: 1\n")
            points = configparser.ConfigParser()
            points.read_dict(project["entry-points"])
            with (info / "entry_points.txt").open("w") as file:
                points.write(file)
