"""Planning a manifest, in the current folder, over models of plain bytes."""

from pathlib import Path
from textwrap import dedent

import pytest

from graphmill.planning.errors import UsageError
from graphmill.planning.options import override
from graphmill.planning.plan import make_plan


def plan_of(text, destination="out", **flags):
    Path("zoo.yaml").write_bytes(text if isinstance(text, bytes) else dedent(text).encode())
    return make_plan("zoo.yaml", destination, override(None, flags, over_manifest=True))


def jobs_of(text, destination="out", **flags):
    return {job.name: job for job in plan_of(text, destination, **flags).jobs}


def refusal(text, destination="out", **flags):
    with pytest.raises(UsageError) as caught:
        plan_of(text, destination, **flags)
    message = str(caught.value)
    assert "\n" not in message and len(message) < 600
    assert not Path("out").exists()
    return message
