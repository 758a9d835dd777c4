"""How a frame runs on a CPU: as fused kernels, with any stages in torch between them."""
