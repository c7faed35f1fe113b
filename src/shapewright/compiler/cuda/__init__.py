"""`.uir` programs whose work lies in `global` loops, as CUDA."""

from shapewright.compiler.cuda.host import render_cuda
from shapewright.compiler.cuda.launches import DeviceLoop, Launch, Launches, plan_launches

__all__ = ["DeviceLoop", "Launch", "Launches", "plan_launches", "render_cuda"]
