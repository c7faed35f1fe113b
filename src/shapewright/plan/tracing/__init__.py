"""Runs the operators' `forward`, to find a plan's state and its tensor IR."""
