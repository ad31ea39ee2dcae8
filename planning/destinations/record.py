"""What a destination remembers of each output. No absolute path is kept, so folders can move."""

import posixpath
from typing import Literal

from blake3 import blake3
from pydantic import BaseModel, JsonValue

from graphmill.planning.fingerprints import Fingerprint
from graphmill.planning.results import ModelResult

STATE_FOLDER = ".graphmill"
PAGE = "report.html"
OWN_NAMES = (STATE_FOLDER, PAGE)
"""At the top of a destination. No output or companion may have one, in any case."""
RECORDS = f"{STATE_FOLDER}/records/"


class Conditions(BaseModel):
    """All that decides a result, apart from the source."""

    code: str
    options: dict[str, JsonValue]
    samples: dict[str, Fingerprint]
    libraries: list[Fingerprint] = []
    """Those of custom operators, in their order."""


class Record(BaseModel):
    format_version: Literal[1] = 1
    target: str
    """The output's path relative to the destination."""
    conditions: Conditions
    source: Fingerprint
    source_data: dict[str, Fingerprint]
    """External data, by its path relative to the source's folder."""
    output: Fingerprint
    output_data: dict[str, Fingerprint]
    result: ModelResult

    def outputs(self) -> dict[str, Fingerprint]:
        """The model and then its data, by their names in the destination."""
        folder = posixpath.dirname(self.target)
        data = {posixpath.join(folder, name): known for name, known in self.output_data.items()}
        return {self.target: self.output, **data}


def record_name(target: str) -> str:
    # Named by digest, since a model's name can be as long as the file system allows.
    return f"{RECORDS}{blake3(target.encode()).hexdigest(16)}.json"


def parse_record(text: bytes | None) -> Record | None:
    """None if it is missing, damaged or of another format."""
    try:
        return Record.model_validate_json(text or b"")
    except ValueError:
        return None
