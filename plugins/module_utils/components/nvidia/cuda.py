"""The load test's work on one GPU: its kernels, the answers that they must give, and CUDA's driver API.

The driver compiles PTX for any GPU. Nothing here frees memory: the probe's exit does.
"""

from __future__ import annotations

import ctypes
import random
import struct
from ctypes import byref, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import partial
from typing import Any, Callable, NamedTuple, Sequence

from . import driver

WORD = 8
ALL_ONES = (1 << 64) - 1
# Odd, so that no two addresses share a word.
_SPREAD = 0x9E3779B97F4A7C15
# At this growth the logistic map is chaotic: one wrong bit changes everything after it.
_GROWTH = 3.875
LANES = 32
STEPS = 128
_THREAD_INDEX = """
    .reg .u32 %block, %width, %thread, %index;
    mov.u32 %block, %ctaid.x;
    mov.u32 %width, %ntid.x;
    mov.u32 %thread, %tid.x;
    mad.lo.u32 %index, %block, %width, %thread;"""
OUT_OF_MEMORY = 2
_MULTIPROCESSOR_COUNT, _INTEGRATED = 16, 18
_THREADS_PER_BLOCK = 256
_BLOCKS_PER_MULTIPROCESSOR = 8
_MIB = 1 << 20
_LARGEST_COPY = 64 * _MIB
_REPEATS = 2048
_NOTHING_WRONG = struct.pack("<QQ", 0, ALL_ONES)


def _sweep(name: str, body: str) -> str:
    """A kernel that visits each word of a range. In the body, %want is what belongs at %address."""
    return f"""
.visible .entry {name}(.param .u64 start, .param .u64 end, .param .u64 key, .param .u64 tally)
{{{_THREAD_INDEX}
    .reg .u32 %blocks, %threads;
    .reg .u64 %address, %end, %key, %tally, %stride, %want, %found, %unused;
    .reg .pred %done, %wrong;
    ld.param.u64 %address, [start];
    ld.param.u64 %end, [end];
    ld.param.u64 %key, [key];
    ld.param.u64 %tally, [tally];
    mov.u32 %blocks, %nctaid.x;
    mul.lo.u32 %threads, %blocks, %width;
    mul.wide.u32 %stride, %threads, {WORD};
    mad.wide.u32 %address, %index, {WORD}, %address;
NEXT:
    setp.ge.u64 %done, %address, %end;
    @%done ret;
    mul.lo.u64 %want, %address, {_SPREAD:#x};
    xor.b64 %want, %want, %key;{body}
    add.u64 %address, %address, %stride;
    bra NEXT;
}}"""


_FILL = """
    st.global.u64 [%address], %want;"""
# The tally is two words: how many were wrong, and the lowest address among them.
_VERIFY = f"""
    ld.global.u64 %found, [%address];
    setp.ne.u64 %wrong, %found, %want;
    @%wrong atom.global.add.u64 %unused, [%tally], 1;
    @%wrong atom.global.min.u64 %unused, [%tally+{WORD}], %address;"""
# Volatile loads keep the compiler from doing the repeats only once; .rn keeps it from fusing operations.
_CALCULATE = f"""
.visible .entry calculate(.param .u64 seeds, .param .u64 sums, .param .u64 repeats)
{{{_THREAD_INDEX}
    .reg .u32 %lane, %step, %bits;
    .reg .u64 %seed, %target, %left, %sum, %whole, %part;
    .reg .f32 %single, %single_rest;
    .reg .f64 %double, %double_rest;
    .reg .pred %more;
    ld.param.u64 %seed, [seeds];
    ld.param.u64 %target, [sums];
    ld.param.u64 %left, [repeats];
    and.b32 %lane, %index, {LANES - 1};
    mad.wide.u32 %seed, %lane, {3 * WORD}, %seed;
    mad.wide.u32 %target, %index, {WORD}, %target;
    mov.u64 %sum, 0;
REPEAT:
    ld.volatile.global.u64 %whole, [%seed];
    ld.volatile.global.f64 %double, [%seed+{WORD}];
    ld.volatile.global.f32 %single, [%seed+{2 * WORD}];
    mov.u32 %step, {STEPS};
STEP:
    mad.lo.u64 %whole, %whole, {_SPREAD:#x}, 1;
    sub.rn.f64 %double_rest, 1.0, %double;
    mul.rn.f64 %double, %double, %double_rest;
    mul.rn.f64 %double, %double, {_GROWTH};
    sub.rn.f32 %single_rest, 1.0, %single;
    mul.rn.f32 %single, %single, %single_rest;
    mul.rn.f32 %single, %single, {_GROWTH};
    sub.u32 %step, %step, 1;
    setp.ne.u32 %more, %step, 0;
    @%more bra STEP;
    add.u64 %sum, %sum, %whole;
    mov.b64 %part, %double;
    add.u64 %sum, %sum, %part;
    mov.b32 %bits, %single;
    cvt.u64.u32 %part, %bits;
    add.u64 %sum, %sum, %part;
    sub.u64 %left, %left, 1;
    setp.ne.u64 %more, %left, 0;
    @%more bra REPEAT;
    st.global.u64 [%target], %sum;
    ret;
}}"""
PTX = "\n".join(
    (".version 6.0", ".target sm_35", ".address_size 64", _sweep("fill", _FILL), _sweep("verify", _VERIFY), _CALCULATE)
)


class Seed(NamedTuple):
    """Where one lane's three chains begin: 64-bit integers, doubles and floats."""

    whole: int
    double: float
    single: float


def word(address: int, key: int) -> int:
    return (address * _SPREAD & ALL_ONES) ^ key


def pack(seeds: Sequence[Seed]) -> bytes:
    return b"".join(struct.pack("<Qdf4x", *seed) for seed in seeds)


def sums(seeds: Sequence[Seed], repeats: int) -> bytes:
    """What `calculate` must write for one thread of each lane."""
    return b"".join(struct.pack("<Q", _chains(seed) * repeats & ALL_ONES) for seed in seeds)


def _chains(seed: Seed) -> int:
    whole, double, single = seed.whole, seed.double, _to_single(seed.single)
    for _ in range(STEPS):
        whole = (whole * _SPREAD + 1) & ALL_ONES
        double = double * (1 - double) * _GROWTH
        single = _to_single(_to_single(single * _to_single(1 - single)) * _GROWTH)
    return whole + sum(map(int, struct.unpack("<QI", struct.pack("<df", double, single))))


def _to_single(value: float) -> float:
    return float(struct.unpack("f", struct.pack("f", value))[0])


class CudaError(Exception):
    def __init__(self, call: str, code: int) -> None:
        super().__init__(f"{call} gave CUDA error {code}")
        self.code = code


class Device:
    """The first visible GPU, with these kernels loaded."""

    def __init__(self, source: str, *kernels: str) -> None:
        driver.preload("libcuda.so.1", "libnvidia-ptxjitcompiler.so.1")
        self._library = ctypes.CDLL("libcuda.so.1")
        self._call("cuInit", c_uint(0))
        device = self._get("cuDeviceGet", c_int, c_int(0))
        self._call("cuCtxSetCurrent", self._get("cuDevicePrimaryCtxRetain", c_void_p, device))
        module = self._get("cuModuleLoadData", c_void_p, source.encode())
        self._kernels = {name: self._get("cuModuleGetFunction", c_void_p, module, name.encode()) for name in kernels}
        self._events = [self._get("cuEventCreate", c_void_p, c_uint(0)) for _ in range(2)]
        multiprocessors = self._get("cuDeviceGetAttribute", c_int, c_int(_MULTIPROCESSOR_COUNT), device).value
        self.threads: int = multiprocessors * _BLOCKS_PER_MULTIPROCESSOR * _THREADS_PER_BLOCK
        self.shares_host_memory = bool(self._get("cuDeviceGetAttribute", c_int, c_int(_INTEGRATED), device).value)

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

    def launch(self, kernel: str, *arguments: int) -> None:
        """Returns at once, with every multiprocessor at work. Each argument is 64 bits wide."""
        values = [c_uint64(argument) for argument in arguments]
        pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
        shape = (self.threads // _THREADS_PER_BLOCK, 1, 1, _THREADS_PER_BLOCK, 1, 1)
        self._call("cuLaunchKernel", self._kernels[kernel], *shape, 0, None, pointers, None)

    def seconds(self, work: Callable[[], object]) -> float:
        """Times the work with the GPU's clock, which a busy host does not disturb."""
        start, end = self._events
        self._call("cuEventRecord", start, None)
        work()
        self._call("cuEventRecord", end, None)
        self._call("cuEventSynchronize", end)
        return float(self._get("cuEventElapsedTime", c_float, start, end).value) / 1000

    def _get(self, name: str, kind: Any, *arguments: object) -> Any:
        result = kind()
        self._call(name, byref(result), *arguments)
        return result

    def _call(self, name: str, *arguments: object) -> None:
        code = getattr(self._library, name)(*arguments)
        if code:
            raise CudaError(name, code)


class WrongAnswer(Exception):
    """The GPU computed a wrong result."""


class Problem(NamedTuple):
    """The arithmetic that every GPU runs, with the answer computed on the host."""

    seeds: bytes
    sums: bytes

    @classmethod
    def draw(cls) -> Problem:
        seeds = [Seed(random.getrandbits(64), random.uniform(0.1, 0.9), random.uniform(0.1, 0.9)) for _ in range(LANES)]
        return cls(pack(seeds), sums(seeds, _REPEATS))


class Exercise:
    def __init__(self, device: Device, problem: Problem, share_of_free: float) -> None:
        self._device = device
        self._random = random.Random()
        self._seeds, self._sums = problem.seeds, problem.sums * (device.threads // LANES)
        self._seeds_at = device.allocate(len(self._seeds))
        self._sums_at = device.allocate(len(self._sums))
        self._tally_at = device.allocate(len(_NOTHING_WRONG))
        free, self.total_bytes = device.free_and_total()
        self._ranges = self._take(int(free * share_of_free))
        self.tested_bytes = sum(len(span) for span in self._ranges)

    def catch_planted_word(self) -> None:
        """Checks that the GPU detects a planted error, because a GPU that does nothing also reports no errors."""
        key, span = self._random.getrandbits(64), self._ranges[-1]
        address = self._random.randrange(span.start, span.stop, WORD)
        self._sweep("fill", key)
        self._device.upload(address, struct.pack("<Q", word(address, key) ^ 1 << self._random.randrange(64)))
        wrong, lowest, _ = self._verify(key)
        if wrong > 1:
            raise WrongAnswer(_memory_complaint(wrong - 1))
        if (wrong, lowest) != (1, address):
            raise WrongAnswer("it missed a wrong word that was planted in its memory")

    def check_memory(self) -> float:
        """Writes and verifies every bit as 0 and as 1. Returns the best read speed, in GB/s."""
        key, times = self._random.getrandbits(64), []
        for pattern in (key, key ^ ALL_ONES):
            self._sweep("fill", pattern)
            wrong, _, seconds = self._verify(pattern)
            if wrong:
                raise WrongAnswer(_memory_complaint(wrong))
            times.append(seconds)
        return self.tested_bytes / min(times) / 1e9

    def check_arithmetic(self, meanwhile: Callable[[], None]) -> None:
        self._device.upload(self._seeds_at, self._seeds)
        self._device.upload(self._sums_at, bytes(len(self._sums)))
        self._device.launch("calculate", self._seeds_at, self._sums_at, _REPEATS)
        meanwhile()
        if self._device.download(self._sums_at, len(self._sums)) != self._sums:
            raise WrongAnswer("its arithmetic gave a wrong answer")

    def check_copies(self) -> tuple[float, float]:
        """Upload and download speed in GB/s. Best of three, because GPUs behind one PCIe switch share its link."""
        span = self._ranges[0]
        size = min(_LARGEST_COPY, len(span) // _MIB * 1024)
        sent, received = self._device.allocate_pinned(size), self._device.allocate_pinned(size)
        sent.raw = self._random.getrandbits(8192).to_bytes(1024, "little") * (size // 1024)
        copies = (
            partial(self._device.upload, span.start, sent),
            partial(self._device.download_into, received, span.start),
        )
        up, down = (size / min(self._device.seconds(copy) for _ in range(3)) / 1e9 for copy in copies)
        if received.raw != sent.raw:
            raise WrongAnswer("data that was copied to it and back had changed")
        return up, down

    def _take(self, wanted: int) -> list[range]:
        """Allocates the memory in one block if possible, and otherwise in ever smaller blocks."""
        ranges, left = [], wanted // _MIB
        piece = left
        while piece:
            try:
                start = self._device.allocate(piece * _MIB)
            except CudaError as error:
                if error.code != OUT_OF_MEMORY:
                    raise
                piece //= 2
            else:
                ranges.append(range(start, start + piece * _MIB))
                left -= piece
                piece = min(piece, left)
        return ranges

    def _sweep(self, kernel: str, key: int) -> None:
        for span in self._ranges:
            self._device.launch(kernel, span.start, span.stop, key, self._tally_at)

    def _verify(self, key: int) -> tuple[int, int, float]:
        self._device.upload(self._tally_at, _NOTHING_WRONG)
        seconds = self._device.seconds(partial(self._sweep, "verify", key))
        wrong, lowest = struct.unpack("<QQ", self._device.download(self._tally_at, len(_NOTHING_WRONG)))
        return wrong, lowest, seconds


def _memory_complaint(wrong: int) -> str:
    return f"its memory gave back {wrong} wrong word{'s' * (wrong > 1)}"
