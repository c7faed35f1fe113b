"""Random changes that act only in training."""
