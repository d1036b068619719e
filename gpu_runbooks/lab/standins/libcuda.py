"""libcuda for a lab node: enough to run the load test's kernels, or to fail as a faulty GPU does."""

from __future__ import annotations

import ctypes
import os
import struct
import zlib
from collections import Counter
from functools import lru_cache
from operator import mul
from typing import Any

from . import disk
from .machine import GSP_TIMEOUT, MEMORY_BYTES, Gpu

_OUT_OF_MEMORY, _NO_DEVICE, _NOT_FOUND, _LAUNCH_FAILED, _SYSTEM_NOT_READY = 2, 100, 500, 719, 802
_MULTIPROCESSOR_COUNT, _MAJOR, _MINOR = 16, 75, 76
_MULTIPROCESSORS = 3
# By NVML's number for the architecture.
_CAPABILITIES = {5: 70, 7: 80, 8: 89, 9: 90, 10: 100}
# Each format's width in bytes, and the bits of 1.0.
_FORMATS = {"bf16": (2, 0x3F80), "f16": (2, 0x3C00), "tf32": (4, 0x3F800000), "e4m3": (1, 0x38)}
_KERNELS = ("fill", "verify", "calculate", *(f"multiply_{it}" for it in _FORMATS))
_TILE_BYTES, _PASSES = 2048, 32
_SPREAD, _GROWTH, _LANES, _STEPS = 0x9E3779B97F4A7C15, 3.875, 32, 128
_HOST_COPY_SPEED, _NVLINK_SPEED = 50e9, 21e9


class _Driver:
    """The CUDA driver API. Memory is stored as the key of the last fill plus later writes, not word by word."""

    def __init__(self) -> None:
        self.machine = disk.load(disk.own_folder())
        visible = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
        devices = {it: gpu for gpu in self.machine.gpus for it in (gpu.mig_uuids() if gpu.mig else [gpu.uuid])}
        self.gpus = [devices[it] for it in visible if it in devices]
        # A context is its GPU's position, counted from 1.
        self.context = 1
        self.connected: set[tuple[int, int]] = set()
        self.allocated: Counter[int] = Counter()
        self.keys: dict[int, int] = {}
        self.written: dict[int, bytes] = {}
        self.pinned: list[Any] = []
        self.clock = 0.0
        self.events: list[float] = []

    @property
    def gpu(self) -> Gpu:
        return self.gpus[self.context - 1]

    def cuInit(self, flags: Any) -> int:
        if not self.gpus or self.gpu.lost:
            return _NO_DEVICE
        return 0 if self.machine.fabric_is_up else _SYSTEM_NOT_READY

    def _succeed(self, *arguments: Any) -> int:
        return 0

    cuModuleLoadData = cuEventCreate = cuStreamCreate = cuCtxSynchronize = _succeed

    def cuDeviceGet(self, out: Any, ordinal: Any) -> int:
        return _give(out, ordinal.value)

    def cuDevicePrimaryCtxRetain(self, out: Any, device: Any) -> int:
        return _give(out, device.value + 1)

    def cuCtxSetCurrent(self, context: Any) -> int:
        self.context = context.value
        return 0

    def cuCtxEnablePeerAccess(self, peer: Any, flags: Any) -> int:
        self.connected.add((self.context, peer.value))
        return 0

    def cuMemcpyPeer(self, target: Any, to: Any, source: Any, of: Any, size: Any) -> int:
        one, other = self.gpus[of.value - 1], self.gpus[to.value - 1]
        links = one.nvlinks.count(other.pci) + one.nvlinks.count("switch")
        speed = links * _NVLINK_SPEED if (of.value, to.value) in self.connected else _HOST_COPY_SPEED / 2
        self.clock += size.value / speed * (4 if one.weak_link == other.pci or other.weak_link == one.pci else 1)
        self.keys[target.value] = self.keys[source.value]
        return 0

    def cuModuleGetFunction(self, out: Any, module: Any, name: bytes) -> int:
        return _give(out, _KERNELS.index(name.decode()) + 1) if name.decode() in _KERNELS else _NOT_FOUND

    def cuDeviceGetAttribute(self, out: Any, attribute: Any, device: Any) -> int:
        major, minor = divmod(_CAPABILITIES[self.machine.architecture], 10)
        values = {_MULTIPROCESSOR_COUNT: _MULTIPROCESSORS, _MAJOR: major, _MINOR: minor}
        return _give(out, values.get(attribute.value, 0))

    def cuMemGetInfo_v2(self, free: Any, total: Any) -> int:
        return _give(free, self._free) or _give(total, MEMORY_BYTES)

    @property
    def _free(self) -> int:
        cached = 0 if (disk.own_folder() / "root" / disk.DROP_CACHES).read_text() else self.machine.page_cache
        return MEMORY_BYTES * (100 - self.gpu.memory_in_use - cached) // 100 - self.allocated[self.context]

    def cuMemAlloc_v2(self, out: Any, size: Any) -> int:
        if size.value > self._free:
            return _OUT_OF_MEMORY
        self.allocated[self.context] += size.value
        return _give(out, MEMORY_BYTES * self.context + self.allocated[self.context] - size.value)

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
        if self.gpu.incurable:
            with disk.change(disk.own_folder()) as machine:
                machine.log_xid(self.gpu, 119, GSP_TIMEOUT)
        return _LAUNCH_FAILED if self.gpu.wedged or self.machine.switch_failed else 0

    def cuEventElapsedTime(self, out: Any, start: Any, end: Any) -> int:
        return _give(out, (self.events[-1] - self.events[-2]) * 1000)

    def cuLaunchKernel(self, kernel: Any, blocks: int, _y: int, _z: int, threads: int, *rest: Any) -> int:
        arguments = [ctypes.c_uint64.from_address(pointer).value for pointer in rest[-2]]
        name, _, form = _KERNELS[kernel.value - 1].partition("_")
        if name == "calculate":
            self._calculate(blocks * threads, *arguments)
        elif name == "multiply":
            self._multiply(form, blocks, threads, arguments)
        else:
            (self._fill if name == "fill" else self._verify)(*arguments)
            self.clock += (arguments[1] - arguments[0]) / self.gpu.memory_speed / 1e9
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
        if self.gpu.bad_word:
            wrong.append(end - 8)
        found, first = (len(wrong), wrong) if self.keys[start] == key else ((end - start) // 8, [start])
        count, lowest = struct.unpack("<QQ", self.written[tally])
        self.written[tally] = struct.pack("<QQ", count + found, min([lowest, *first]))

    def _calculate(self, threads: int, seeds: int, sums: int, repeats: int) -> None:
        if seeds not in self.keys:  # The seeds stay the same from round to round.
            self.keys[seeds] = 0
            self.chains = [_chains(*seed) for seed in struct.iter_unpack("<Qdf4x", self.written[seeds])]
        words = bytearray(struct.pack("<32Q", *(it * repeats % 2**64 for it in self.chains)) * (threads // _LANES))
        words[-8] ^= self.gpu.miscalculates
        self.written[sums] = bytes(words)

    def _multiply(self, form: str, blocks: int, threads: int, arguments: list[int]) -> None:
        """Only one tile of small integers is really multiplied. For more, a checksum stands for the answer."""
        tiles, size, repeats, planted, digests, _ = arguments
        data = self.written[tiles]
        warp = _digests(form, data) if size == _TILE_BYTES else struct.pack("<Q", zlib.crc32(data)) * _LANES
        words, places = bytearray(warp * (blocks * threads // _LANES)), [it % _MULTIPROCESSORS for it in range(blocks)]
        if planted < blocks * threads:
            words[8 * planted] ^= 1
        if self.gpu.wrong_product and size > _TILE_BYTES:
            words[-8] ^= 1
        self.written[digests] = bytes(words) + struct.pack(f"<{blocks}I", *places)
        self.clock += repeats * 4e-6


# A process that loads a library twice gets the same one.
Library = lru_cache(_Driver)


@lru_cache
def _digests(form: str, tile: bytes) -> bytes:
    width, one = _FORMATS[form]
    sign = 1 << 8 * width - 1
    numbers = {one: 1, one | sign: -1, sign >> 1: 2, sign >> 1 | sign: -2}
    values = [numbers[it] for it in memoryview(tile).cast({1: "B", 2: "H", 4: "I"}[width])]  # type: ignore[call-overload]
    each = 4 // width

    def line(part: int, group: int, registers: tuple[int, int]) -> list[int]:
        starts = ((part * 128 + 16 * group + 4 * lane + it) * each for lane in range(4) for it in registers)
        return [value for start in starts for value in values[start : start + each]]

    left = [[line(part, row % 8, (row // 8, row // 8 + 2)) for row in range(16)] for part in (0, 1)]
    right = [[line(part, column, it) for column in range(8)] for part in (2, 3) for it in ((0, 1), (2, 3))]
    digests = []
    for lane in range(_LANES):
        places = [(lane // 4 + down, lane % 4 * 2 + across) for down in (0, 8) for across in (0, 1)]
        sums = [0.5 + _PASSES * sum(map(mul, a[i], b[j])) for a in left for b in right for i, j in places]
        digest = 0
        for bits in struct.unpack("<32I", struct.pack("<32f", *sums)):
            digest = (digest * _SPREAD + bits) % 2**64
        digests.append(digest)
    return struct.pack("<32Q", *digests)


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
