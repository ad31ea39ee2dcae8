"""Converting a model to another opset."""
