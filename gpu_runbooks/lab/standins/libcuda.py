"""libcuda for a lab node: enough to run the load test's kernels, or to fail as a faulty GPU does."""

from __future__ import annotations

import ctypes
import os
import struct
from typing import Any

from . import disk
from .machine import GSP_TIMEOUT, MEMORY_BYTES

_OUT_OF_MEMORY, _NO_DEVICE, _NOT_FOUND, _LAUNCH_FAILED, _SYSTEM_NOT_READY = 2, 100, 500, 719, 802
_MULTIPROCESSOR_COUNT = 16
_KERNELS = (b"fill", b"verify", b"calculate")
_SPREAD, _GROWTH, _LANES, _STEPS = 0x9E3779B97F4A7C15, 3.875, 32, 128
_HOST_COPY_SPEED = 50e9


class Library:
    """The CUDA driver API. Memory is stored as the key of the last fill plus later writes, not word by word."""

    def __init__(self) -> None:
        self.machine = disk.load(disk.own_folder())
        visible = os.environ["CUDA_VISIBLE_DEVICES"]
        self.gpus = [gpu for gpu in self.machine.gpus if visible in (gpu.mig_uuids() if gpu.mig else [gpu.uuid])]
        self.allocated = 0
        self.keys: dict[int, int] = {}
        self.written: dict[int, bytes] = {}
        self.pinned: list[Any] = []
        self.clock = 0.0
        self.events: list[float] = []

    def cuInit(self, flags: Any) -> int:
        if not self.gpus or self.gpus[0].lost:
            return _NO_DEVICE
        return 0 if self.machine.fabric_is_up else _SYSTEM_NOT_READY

    def _succeed(self, *arguments: Any) -> int:
        return 0

    cuDeviceGet = cuDevicePrimaryCtxRetain = cuCtxSetCurrent = cuModuleLoadData = cuEventCreate = _succeed

    def cuModuleGetFunction(self, out: Any, module: Any, name: bytes) -> int:
        return _give(out, _KERNELS.index(name) + 1) if name in _KERNELS else _NOT_FOUND

    def cuDeviceGetAttribute(self, out: Any, attribute: Any, device: Any) -> int:
        return _give(out, int(attribute.value == _MULTIPROCESSOR_COUNT))

    def cuMemGetInfo_v2(self, free: Any, total: Any) -> int:
        return _give(free, self._free) or _give(total, MEMORY_BYTES)

    @property
    def _free(self) -> int:
        cached = 0 if (disk.own_folder() / "root" / disk.DROP_CACHES).read_text() else self.machine.page_cache
        return MEMORY_BYTES * (100 - self.gpus[0].memory_in_use - cached) // 100 - self.allocated

    def cuMemAlloc_v2(self, out: Any, size: Any) -> int:
        if size.value > self._free:
            return _OUT_OF_MEMORY
        start, self.allocated = self.allocated, self.allocated + size.value
        return _give(out, MEMORY_BYTES + start)

    def cuMemAllocHost_v2(self, out: Any, size: Any) -> int:
        self.pinned.append(ctypes.create_string_buffer(size.value))
        return _give(out, ctypes.addressof(self.pinned[-1]))

    def cuMemcpyHtoD_v2(self, address: Any, source: Any, size: Any) -> int:
        self.written[address.value] = bytes(source)
        self.clock += size.value / _HOST_COPY_SPEED
        return 0

    def cuMemcpyDtoH_v2(self, target: Any, address: Any, size: Any) -> int:
        ctypes.memmove(target, self.written[address.value], size.value)
        self.clock += size.value / _HOST_COPY_SPEED
        return 0

    def cuEventRecord(self, event: Any, stream: Any) -> int:
        self.events.append(self.clock)
        return 0

    def cuEventSynchronize(self, event: Any) -> int:
        if self.gpus[0].incurable:
            with disk.change(disk.own_folder()) as machine:
                machine.log_xid(self.gpus[0], 119, GSP_TIMEOUT)
        return _LAUNCH_FAILED if self.gpus[0].wedged or self.machine.switch_failed else 0

    def cuEventElapsedTime(self, out: Any, start: Any, end: Any) -> int:
        return _give(out, (self.events[-1] - self.events[-2]) * 1000)

    def cuLaunchKernel(self, kernel: Any, blocks: int, _y: int, _z: int, threads: int, *rest: Any) -> int:
        arguments = [ctypes.c_uint64.from_address(pointer).value for pointer in rest[-2]]
        if _KERNELS[kernel.value - 1] == b"calculate":
            self._calculate(blocks * threads, *arguments)
        else:
            (self._fill if _KERNELS[kernel.value - 1] == b"fill" else self._verify)(*arguments)
            self.clock += (arguments[1] - arguments[0]) / self.gpus[0].memory_speed / 1e9
        return 0

    def _fill(self, start: int, end: int, key: int, tally: int) -> None:
        self.keys[start] = key
        self.written = {address: data for address, data in self.written.items() if not start <= address < end}

    def _verify(self, start: int, end: int, key: int, tally: int) -> None:
        wrong = [
            address
            for address, data in self.written.items()
            if start <= address < end and data != struct.pack("<Q", address * _SPREAD % 2**64 ^ key)
        ]
        if self.gpus[0].bad_word or self.keys[start] != key:
            wrong.append(end - 8)
        count, lowest = struct.unpack("<QQ", self.written[tally])
        self.written[tally] = struct.pack("<QQ", count + len(wrong), min([lowest, *wrong]))

    def _calculate(self, threads: int, seeds: int, sums: int, repeats: int) -> None:
        if seeds not in self.keys:  # The seeds stay the same from round to round.
            self.keys[seeds] = 0
            self.chains = [_chains(*seed) for seed in struct.iter_unpack("<Qdf4x", self.written[seeds])]
        words = [chain * repeats % 2**64 for chain in self.chains] * (threads // _LANES)
        words[-1] ^= self.gpus[0].miscalculates
        self.written[sums] = struct.pack(f"<{threads}Q", *words)


def _chains(whole: int, double: float, start: float) -> int:
    single = ctypes.c_float(start)
    for _ in range(_STEPS):
        whole = (whole * _SPREAD + 1) % 2**64
        double = (1 - double) * double * _GROWTH
        single.value *= ctypes.c_float(1 - single.value).value
        single.value *= _GROWTH
    return whole + int.from_bytes(bytes(ctypes.c_double(double)), "little") + int.from_bytes(bytes(single), "little")


def _give(reference: Any, value: float) -> int:
    reference._obj.value = value
    return 0
