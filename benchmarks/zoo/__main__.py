"""Build the benchmark zoo: `python -m benchmarks.zoo DIR [NAME ...]`.

Each model becomes DIR/NAME.onnx, with two samples in DIR/NAME.inputs/. A model that is already
there is skipped. Keep DIR outside the repository.
"""

from __future__ import annotations

import argparse
import shutil
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
import transformers

from benchmarks.zoo.models import MODELS, Builder
from benchmarks.zoo.sources import open_session


def build(name: str, builder: Builder, folder: Path) -> None:
    """Build in a scratch folder. The model moves into place last, after its samples."""
    with tempfile.TemporaryDirectory(prefix=".building-", dir=folder) as scratch:
        model, inputs = Path(scratch, "model"), Path(scratch, "inputs")
        inputs.mkdir()
        torch.manual_seed(0)
        samples = builder(model)
        session = open_session(model)
        for number, sample in enumerate(samples):
            if not all(np.isfinite(output).all() for output in session.run(None, sample)):
                raise ValueError(f"{name}: sample {number} gives an output that is not finite")
            np.savez(inputs / f"{number}.npz", **sample)
        shutil.rmtree(folder / f"{name}.inputs", ignore_errors=True)
        inputs.replace(folder / f"{name}.inputs")
        model.replace(folder / f"{name}.onnx")


def main(models: Mapping[str, Builder]) -> int:
    parser = argparse.ArgumentParser(description="Build real ONNX models with their samples.")
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(models))
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in models]:
        parser.error(f"unknown model {unknown[0]}; choose from {', '.join(models)}")
    args.folder.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    failed = False
    for name in args.names or models:
        path = args.folder / f"{name}.onnx"
        if path.exists() and all((args.folder / f"{name}.inputs/{n}.npz").exists() for n in "01"):
            print(f"{name}: already built", flush=True)
            continue
        start = time.perf_counter()
        try:
            build(name, models[name], args.folder)
        except Exception as error:  # The other models still build.
            print(f"{name}: FAILED, {type(error).__name__}: {error}", flush=True)
            failed = True
        else:
            seconds = time.perf_counter() - start
            print(f"{name}: {path.stat().st_size / 1e6:.1f} MB in {seconds:.0f} s", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(MODELS))
