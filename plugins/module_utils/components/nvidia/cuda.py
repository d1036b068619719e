"""CUDA's driver API, as far as the load test needs it.

The driver compiles PTX for any GPU. Nothing here frees memory: the probe's exit does.
"""

from __future__ import annotations

import ctypes
from ctypes import byref, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any, Callable

from . import driver

OUT_OF_MEMORY, LAUNCH_FAILED = 2, 719
# Uncorrectable ECC and NVLink errors, an error that the GPU contained, and a launch that timed out or failed.
_HARDWARE_ERRORS = (214, 220, 226, 702, LAUNCH_FAILED)
_MULTIPROCESSOR_COUNT, _INTEGRATED, _MAJOR, _MINOR = 16, 18, 75, 76
_NON_BLOCKING = 1
THREADS_PER_BLOCK = 256
_BLOCKS_PER_MULTIPROCESSOR = 8


class CudaError(Exception):
    def __init__(self, call: str, code: int) -> None:
        super().__init__(f"{call} gave CUDA error {code}")
        self.code = code
        self.is_hardware = code in _HARDWARE_ERRORS


class Device:
    """One of the visible GPUs. A thread works on one at a time: the newest, or the one it last chose with `use`."""

    def __init__(self, ordinal: int = 0) -> None:
        driver.preload("libcuda.so.1", "libnvidia-ptxjitcompiler.so.1")
        self._library = ctypes.CDLL("libcuda.so.1")
        self._call("cuInit", c_uint(0))
        self._device = self._get("cuDeviceGet", c_int, c_int(ordinal))
        self._context = self._get("cuDevicePrimaryCtxRetain", c_void_p, self._device)
        self.use()
        self._kernels: dict[str, c_void_p] = {}
        self._events = [self._get("cuEventCreate", c_void_p, c_uint(0)) for _ in range(2)]
        self._second_stream = self._get("cuStreamCreate", c_void_p, c_uint(_NON_BLOCKING))
        self.multiprocessors = self._attribute(_MULTIPROCESSOR_COUNT)
        self.threads = self.multiprocessors * _BLOCKS_PER_MULTIPROCESSOR * THREADS_PER_BLOCK
        self.shares_host_memory = bool(self._attribute(_INTEGRATED))
        self.capability = self._attribute(_MAJOR) * 10 + self._attribute(_MINOR)

    def use(self) -> None:
        self._call("cuCtxSetCurrent", self._context)

    def load(self, source: str, *kernels: str) -> None:
        module = self._get("cuModuleLoadData", c_void_p, source.encode())
        for name in kernels:
            self._kernels[name] = self._get("cuModuleGetFunction", c_void_p, module, name.encode())

    def free_and_total(self) -> tuple[int, int]:
        total = c_size_t()
        return self._get("cuMemGetInfo_v2", c_size_t, byref(total)).value, total.value

    def allocate(self, size: int) -> int:
        return int(self._get("cuMemAlloc_v2", c_uint64, c_size_t(size)).value)

    def allocate_pinned(self, size: int) -> Any:
        """Host memory that the GPU copies at the link's full speed."""
        return (ctypes.c_char * size).from_address(self._get("cuMemAllocHost_v2", c_void_p, c_size_t(size)).value)

    def upload(self, address: int, data: Any) -> None:
        self._call("cuMemcpyHtoD_v2", c_uint64(address), data, c_size_t(len(data)))

    def download_into(self, buffer: Any, address: int) -> None:
        self._call("cuMemcpyDtoH_v2", buffer, c_uint64(address), c_size_t(len(buffer)))

    def download(self, address: int, size: int) -> bytes:
        buffer = ctypes.create_string_buffer(size)
        self.download_into(buffer, address)
        return buffer.raw

    def connect(self, peer: Device) -> None:
        """Lets copies to the peer go directly. Without this they pass through the host's memory."""
        self._call("cuCtxEnablePeerAccess", peer._context, c_uint(0))

    def send(self, address: int, peer: Device, peer_address: int, size: int) -> None:
        self._call(
            "cuMemcpyPeer", c_uint64(peer_address), peer._context, c_uint64(address), self._context, c_size_t(size)
        )

    def launch(self, kernel: str, *arguments: int, blocks: int = 0, beside: bool = False) -> None:
        """Returns at once. Each argument is 64 bits wide. Only `finish` waits for work that runs `beside` the rest."""
        values = [c_uint64(argument) for argument in arguments]
        pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
        shape = (blocks or self.threads // THREADS_PER_BLOCK, 1, 1, THREADS_PER_BLOCK, 1, 1)
        stream = self._second_stream if beside else None
        self._call("cuLaunchKernel", self._kernels[kernel], *shape, 0, stream, pointers, None)

    def finish(self) -> None:
        self._call("cuCtxSynchronize")

    def seconds(self, work: Callable[[], object]) -> float:
        """Times the work with the GPU's clock, which a busy host does not disturb."""
        start, end = self._events
        self._call("cuEventRecord", start, None)
        work()
        self._call("cuEventRecord", end, None)
        self._call("cuEventSynchronize", end)
        return float(self._get("cuEventElapsedTime", c_float, start, end).value) / 1000

    def _attribute(self, number: int) -> int:
        return int(self._get("cuDeviceGetAttribute", c_int, c_int(number), self._device).value)

    def _get(self, name: str, kind: Any, *arguments: object) -> Any:
        result = kind()
        self._call(name, byref(result), *arguments)
        return result

    def _call(self, name: str, *arguments: object) -> None:
        code = getattr(self._library, name)(*arguments)
        if code:
            raise CudaError(name, code)
