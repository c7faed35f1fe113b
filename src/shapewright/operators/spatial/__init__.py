"""Operators on the spatial axes of signals, images and volumes."""
