"""Static int8: weights and activations on integers, with ranges from calibration samples."""
