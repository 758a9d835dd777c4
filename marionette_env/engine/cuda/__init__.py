"""How a step runs on a GPU: recorded once as a CUDA graph, and then replayed."""
