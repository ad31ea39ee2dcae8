"""Put a small zoo together, optimize it, and show the result. `make demo` runs this."""

import os
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx

from graphmill.cli import main
from graphmill.planning.home import home_folder

HUB_MODELS = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}

# Written as exporters leave them. A weight without values is filled with random ones.
CONVNET = """
convnet (float[N,3,32,32] image) => (float[N,10] logits)
<float[8,3,3,3] w, float[8] scale, float[8] shift, float[8] mean, float[8] variance,
 float[8,10] head, float[10] bias, int64[8] pads = {0,0,1,1,0,0,1,1}> {
    padded = Pad(image, pads)
    features = Conv(padded, w)
    normalized = BatchNormalization(features, scale, shift, mean, variance)
    active = Relu(normalized)
    pooled = GlobalAveragePool(active)
    flat = Flatten(pooled)
    kept = Dropout(flat)
    product = MatMul(kept, head)
    logits = Add(product, bias)
}"""

MIXER = """
mixer (float[N,16,8] tokens) => (float[N,16,8] mixed)
<float[8,8] w, float[8] bias, float one = {1}> {
    across = Transpose<perm = [0,2,1]>(tokens)
    back = Transpose<perm = [0,2,1]>(across)
    cast = Cast<to = 1>(back)
    transposed = Transpose(w)
    product = MatMul(cast, transposed)
    biased = Add(product, bias)
    left = Sigmoid(biased)
    right = Sigmoid(biased)
    gated = Mul(left, right)
    scaled = Mul(gated, one)
    mixed = Add(scaled, tokens)
}"""

OPTIMIZE = 'optimize "$DEMO/zoo" "$DEMO/out"'
SUGGESTIONS = {
    "Run it again: nothing has changed, so nothing is built": OPTIMIZE,
    "See one model's operators before and after": f"{OPTIMIZE} --only convnet",
    "Look inside a model": 'inspect "$DEMO/out/convnet.onnx"',
    "Browse the runs, with each model and each pass": "ui",
}


def build_local(text: str, path: Path) -> None:
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {text}')
    random = np.random.default_rng(0)
    for weight in model.graph.value_info:
        shape = [dim.dim_value for dim in weight.type.tensor_type.shape.dim]
        values = random.uniform(0.1, 1, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, weight.name))
    del model.graph.value_info[:]
    onnx.save(model, path)


def fetch(repository: str, file: str, path: Path) -> None:
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    try:
        cached = hf_hub_download(repository, file, local_files_only=True)
    except FileNotFoundError:
        # Without a network this fails at once, where a download would keep trying.
        size = get_hf_file_metadata(hf_hub_url(repository, file), timeout=10).size or 0
        print(f"Fetching {repository} ({size / 1e6:.0f} MB)", flush=True)
        cached = hf_hub_download(repository, file)
    draft = path.with_suffix(".part")
    shutil.copyfile(cached, draft)
    draft.replace(path)


def write_piper_sample(folder: Path) -> None:
    """Random inputs would be no speech, so this model gets a sample, as any model can."""
    phonemes = np.array([[1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 2]], np.int64)
    folder.mkdir(exist_ok=True)
    np.savez(
        folder / "hello.npz",
        input=phonemes,
        input_lengths=np.array([phonemes.size], np.int64),
        scales=np.array([0, 1, 0], np.float32),
    )


def gather(zoo: Path) -> None:
    zoo.mkdir(parents=True, exist_ok=True)
    build_local(CONVNET, zoo / "convnet.onnx")
    build_local(MIXER, zoo / "mixer.onnx")
    write_piper_sample(zoo / "piper.inputs")
    for name, (repository, file) in HUB_MODELS.items():
        if (zoo / f"{name}.onnx").exists():
            continue
        try:
            fetch(repository, file, zoo / f"{name}.onnx")
        except Exception as error:  # The hub's client raises those of its HTTP library too.
            cause = str(error).partition("\n")[0] or type(error).__name__
            print(f"Cannot fetch {repository} from Hugging Face: {cause}")
            print("Going on with the models that are here.")
            return


def demo() -> int:
    folder = home_folder() / "demo"
    gather(folder / "zoo")
    program = shutil.which("graphmill", path=Path(sys.executable).parent)
    command = shlex.join(
        [os.path.relpath(program)] if program else [sys.executable, "-m", "graphmill"]
    )
    print(f"\nDEMO={shlex.quote(str(folder))}")
    print(f"{command} {OPTIMIZE}\n", flush=True)
    status = main(["optimize", str(folder / "zoo"), str(folder / "out")])
    print("\nWith DEMO set as above, try:")
    for purpose, arguments in SUGGESTIONS.items():
        print(f"  # {purpose}\n  {command} {arguments}")
    return status


if __name__ == "__main__":
    sys.exit(demo())
