"""PyTorch's graphs of ATen operators: exported programs, and the back end of `torch.compile`."""
