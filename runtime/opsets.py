"""The opsets that onnxruntime runs. Options read this, so it imports nothing.

Before raising the highest, read what that opset changes: a step that only adds to an operator's
schema is taken to keep its meaning, unless `passes/opsets/converters` says otherwise.
"""

LOWEST_OPSET = 7
HIGHEST_OPSET = 28
