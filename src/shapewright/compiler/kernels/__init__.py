"""Kernels: each fills a buffer, with one formula of its loop indices."""
