"""The files that the manual's examples name, as tiny models with the same inputs and tensors."""

import numpy as np
import onnx
from circle_files import T, operator_file
from PIL import Image

from graphmill.testing import parse_proto

IMAGES = """g (float[batch,3,height,width] image) => (float[batch,4] boxes, float[batch,8] scores)
    <float[8,3,3,3] w, float[8] gamma, float[8] beta, float[8] mean,
     float[8] var = {1, 2, 1, 2, 1, 2, 1, 2}, float[8,8,1,1] mix, float[8,4] head> {
    c = Conv<strides = [2, 2]>(image, w)
    n = BatchNormalization(c, gamma, beta, mean, var)
    r = Relu(n)
    m = Conv(r, mix)
    p = GlobalAveragePool(m)
    features = Flatten(p)
    boxes = MatMul(features, head)
    scores = Sigmoid(features)
}"""
TEXT = """g (int64[batch,length] input_ids, int64[batch,length] attention_mask)
    => (float[batch,length,2] logits, float[batch,32] pooled)
    <float[64,32] table, float[32,32] w, float[32,2] head, int64[1] one = {1}, int64[1] two = {2}> {
    rows = Gather(table, input_ids)
    mask = Cast<to = 1>(attention_mask)
    column = Unsqueeze(mask, two)
    masked = Mul(rows, column)
    hidden = MatMul(masked, w)
    logits = MatMul(hidden, head)
    pooled = ReduceMean<keepdims = 0>(hidden, one)
}"""
DECODER = """g (float[1,length,4] x, float[1,past_length,4] "past_key_values.0.key")
    => (float[1,1,4] y, float[1,total,4] "present.0.key") <int64[1] one = {1}> {
    "present.0.key" = Concat<axis = 1>("past_key_values.0.key", x)
    y = ReduceMean("present.0.key", one)
}"""
VOICE = """g (float[1,128] x, float[2,n,128] state) => (float y, float[2,n,128] stateN) {
    stateN = Add(state, x)
    y = ReduceMean<keepdims = 0>(stateN)
}"""
LSTM = """g (float[steps,1,4] x) => (float[steps,1,1,3] y) <float[1,12,4] w, float[1,12,3] r> {
    y = LSTM<hidden_size = 3>(x, w, r)
}"""

MODELS = {
    IMAGES: "model.onnx net.onnx resnet.onnx models/resnet.onnx zoo/resnet.onnx "
    "vision/a/resnet.onnx vision/drafts/resnet.onnx legacy/ssd.onnx",
    TEXT: "bert.onnx zoo/bert.onnx elsewhere/bert.onnx text/bert.onnx",
    DECODER: "decoder.onnx",
    VOICE: "vad.onnx",
    LSTM: "lstm.onnx",
}


def image_sample(seed):
    return {"image": np.random.default_rng(seed).standard_normal((1, 3, 32, 32), np.float32)}


def text_sample(seed):
    ids = np.random.default_rng(seed).integers(64, size=(1, 6))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


SAMPLES = {
    image_sample: "samples model.calibration zoo/resnet.calibration",
    text_sample: "data/bert data/bert-calibration zoo/bert.calibration",
}


def write_files(folder):
    def place(name):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        return folder / name

    for text, names in MODELS.items():
        for name in names.split():
            onnx.save(parse_proto(text), place(name))
    for sample, names in SAMPLES.items():
        for name in names.split():
            for seed in range(8):
                np.savez(place(f"{name}/{seed}.npz"), **sample(seed))
    place("detector.tflite").write_bytes(operator_file("TANH", [T((1, 4))], [T((1, 4))]))
    place("zoo.yaml").write_text("models: [resnet.onnx]")
    place("zoo/config.json").write_text("{}")
    place("sentences.txt").write_text("One sentence.\nAnd another.\n")
    Image.new("RGB", (40, 30), "teal").save(place("photos/cat.jpg"))
