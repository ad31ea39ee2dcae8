"""graphmill: a build system for model zoos."""

import os

# Nothing phones home. Each library reads its switch when it is first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
