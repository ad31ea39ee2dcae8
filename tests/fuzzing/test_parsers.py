"""A short, seeded run on each parser, and the harness on one that is faulty."""

import pytest

from fuzzing.parsers import TARGETS
from fuzzing.parsers.harness import Caps, Reader, fuzz

FAULTY = """
def prepare(folder):
    pass

def read(content, folder):
    exec(content)
"""


@pytest.mark.parametrize("count", [150, pytest.param(2000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", TARGETS)
def test_a_parser_accepts_or_refuses(name, count):
    tally = fuzz(TARGETS[name], seed=0, count=count)
    assert not tally.findings, tally.findings
    assert tally.kinds["accepted"] and tally.kinds.total() == count


@pytest.mark.slow
def test_every_way_to_fail_is_a_finding(tmp_path, monkeypatch):
    (tmp_path / "faulty_parser.py").write_text(FAULTY)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    ways = {
        b"pass": "accepted",
        b"[][0]": "exception",
        b"while True: pass": "hang",
        b"import os; os.abort()": "crash",
        b"bytearray(1 << 34)": "memory",
    }
    with Reader("faulty_parser", Caps(seconds=1)) as reader:
        assert {content: reader.read(content).kind for content in ways} == ways
