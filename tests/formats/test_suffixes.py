from pathlib import Path

from graphmill.formats import reading
from graphmill.planning import sources


def test_planning_finds_the_files_that_have_a_reader():
    """Planning may not import the formats, so each side has its own list."""
    assert set(sources.MODEL_SUFFIXES) == {".onnx", *reading._FORMATS}
    circles = [suffix for suffix in sources.MODEL_SUFFIXES if reading.is_circle(Path(f"a{suffix}"))]
    assert circles == list(sources.CIRCLE_SUFFIXES)
