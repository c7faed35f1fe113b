"""Rewrites that leave less work, on the graph and on kernels."""
