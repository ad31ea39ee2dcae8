"""A real model behind links."""

import os

from builds import save_model


def save_snapshot(repository, data_folder="blobs"):
    """As in the Hugging Face cache, where both files are links to blobs."""
    model = save_model(repository / "snapshots" / "rev" / "onnx" / "model.onnx", external=True)
    blobs = {model: "blobs/1a", model.with_name("model.onnx_data"): f"{data_folder}/2b"}
    for path, blob in blobs.items():
        (repository / blob).parent.mkdir(parents=True, exist_ok=True)
        path.rename(repository / blob)
        path.symlink_to(os.path.relpath(repository / blob, path.parent))
    return model
