"""Rules that fold affine operators and padding into Conv, Gemm and MatMul."""
