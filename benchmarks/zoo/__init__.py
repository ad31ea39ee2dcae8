"""The benchmark zoo: seventeen public models, each with two samples."""

import os

# Nothing phones home. Each library reads its switch when it is first imported.
os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
