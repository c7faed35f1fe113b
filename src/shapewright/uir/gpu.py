"""Runs a program of kernel form on NVIDIA GPUs. NVRTC compiles it, so no toolkit is needed."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from shapewright.compiler.cuda import DeviceLoop, Launch, plan_launches
from shapewright.compiler.cuda.nvrtc import compile_kernels
from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.extras import import_extra
from shapewright.ir.accesses import length_of
from shapewright.ir.arrays import Array
from shapewright.ir.nodes import Node
from shapewright.ir.program import Program


class _Driver:
    """CUDA's driver, whose functions here return their result or raise."""

    def __init__(self) -> None:
        self.api = import_extra("cuda.bindings.driver", "cuda", "running on a GPU")
        self.contexts: dict[int, Any] = {}
        try:
            self.cuInit(0)
            self.gpus = self.cuDeviceGetCount()
        except (RuntimeError, ShapewrightError) as error:
            cause = error.message if isinstance(error, ShapewrightError) else "it is not installed"
            raise ShapewrightError(
                "E_UNSUPPORTED",
                f"there is no GPU that NVIDIA's driver can use: {cause}",
                fix="use the native back end, which runs the same program on the CPU",
            ) from None

    def kind_of(self, gpu: int) -> str:
        attributes, handle = self.api.CUdevice_attribute, self.cuDeviceGet(gpu)
        major = attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
        minor = attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
        return "sm_" + "".join(str(self.cuDeviceGetAttribute(n, handle)) for n in (major, minor))

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            status, *results = getattr(self.api, name)(*arguments)
            if status:
                code = "E_RESOURCE" if status.name == "CUDA_ERROR_OUT_OF_MEMORY" else "E_RUNTIME"
                raise ShapewrightError(code, f"{name} failed with {status.name}")
            return results[0] if results else None

        return call


_driver = functools.cache(_Driver)


class GpuProgram:
    """Device `d` is GPU `d` modulo their number. With `fuses`, multiply-adds round once."""

    def __init__(self, program: Program, fuses: bool) -> None:
        self._launches = plan_launches(program)
        self._cuda = _driver()
        self._compiled = functools.cache(functools.partial(compile_kernels, self._launches, fuses))
        self._modules: dict[int, Any] = {}

    def __call__(self, buffers: Sequence[Array], written: set[Node]) -> None:
        """Runs on copies of `buffers`, and copies back those that are `written`."""
        cuda, launches = self._cuda, self._launches
        with ExitStack() as cleanup:
            cleanup.callback(cuda.cuCtxSetCurrent, cuda.cuCtxGetCurrent())
            homes = {
                storage: self._allocate(0, length_of(storage) * storage.dtype.itemsize, cleanup)
                for storage in (*launches.buffers, *launches.scratch)
            }
            for buffer, array in zip(launches.buffers, buffers, strict=True):
                cuda.cuMemcpyHtoD(homes[buffer], array.ctypes.data, array.nbytes)
            for step in launches.steps:
                if isinstance(step, Launch):
                    self._launch(step, 0, homes)
                else:
                    self._on_each_device(step, homes)
            self._wait(0)
            for buffer, array in zip(launches.buffers, buffers, strict=True):
                if buffer in written:
                    cuda.cuMemcpyDtoH(array.ctypes.data, homes[buffer], array.nbytes)

    def _on_each_device(self, loop: DeviceLoop, homes: Mapping[Node, int]) -> None:
        """A copy between contexts waits for all earlier work of both, as later work does for it."""
        cuda, first = self._cuda, self._use(0)
        with ExitStack() as cleanup:
            copies_back = []
            for device in range(loop.devices):
                context, copies = self._use(device), {}
                for part in loop.parts:
                    home = homes[part.storage] + device * part.bytes * part.is_shard
                    copy = copies[part.storage] = self._allocate(device, part.bytes, cleanup)
                    cuda.cuMemcpyPeer(copy, context, home, first, part.bytes)
                    copies_back += [(home, first, copy, context, part.bytes)] * part.is_written
                for launch in loop.launches:
                    self._launch(launch, device, copies, device)
            for arguments in copies_back:
                cuda.cuMemcpyPeer(*arguments)
            for device in range(loop.devices):
                self._wait(device)

    def _use(self, device: int) -> Any:
        """Makes its context the current one, and returns that."""
        cuda = self._cuda
        if (gpu := device % cuda.gpus) not in cuda.contexts:
            cuda.contexts[gpu] = cuda.cuDevicePrimaryCtxRetain(cuda.cuDeviceGet(gpu))
        cuda.cuCtxSetCurrent(cuda.contexts[gpu])
        if gpu not in self._modules:
            module = self._modules[gpu] = cuda.cuModuleLoadData(self._compiled(cuda.kind_of(gpu)))
            weakref.finalize(self, cuda.api.cuModuleUnload, module).atexit = False
        return cuda.contexts[gpu]

    def _allocate(self, device: int, size: int, cleanup: ExitStack) -> int:
        self._use(device)
        address = int(self._cuda.cuMemAlloc(size))
        cleanup.callback(self._cuda.api.cuMemFree, address)  # Its failure would hide the first.
        return address

    def _launch(self, launch: Launch, device: int, places: Mapping[Node, int], *last: int) -> None:
        self._use(device)
        module = self._modules[device % self._cuda.gpus]
        function = self._cuda.cuModuleGetFunction(module, launch.name.encode())
        # CUDA's hosts are little-endian, so an `int` can be read from a word's first bytes.
        words = np.array([*(places[each] for each in launch.arguments), *last], np.uint64)
        addresses = words.ctypes.data + words.itemsize * np.arange(words.size, dtype=np.uint64)
        grid, block = (launch.grid, 1, 1), (launch.block, 1, 1)
        self._cuda.cuLaunchKernel(function, *grid, *block, 0, 0, addresses.ctypes.data, 0)

    def _wait(self, device: int) -> None:
        self._use(device)
        self._cuda.cuCtxSynchronize()
