"""Threads, memory, and the loading and caching of machine code."""

from shapewright.runtime.cache import cached_image
from shapewright.runtime.executable import Executable
from shapewright.runtime.image import Image
from shapewright.runtime.target import TARGETS, Target, available_cores, host_target

__all__ = [
    "TARGETS",
    "Executable",
    "Image",
    "Target",
    "available_cores",
    "cached_image",
    "host_target",
]
