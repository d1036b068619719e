"""The part of the load test that every GPU runs: memory, arithmetic and copies to and from the host."""

from __future__ import annotations

import random
import struct
from functools import partial
from typing import Callable, NamedTuple, Sequence

from .cuda import OUT_OF_MEMORY, CudaError, Device

WORD = 8
ALL_ONES = (1 << 64) - 1
# Odd, so that no two addresses share a word.
SPREAD = 0x9E3779B97F4A7C15
# At this growth the logistic map is chaotic: one wrong bit changes everything after it.
_GROWTH = 3.875
LANES = 32
STEPS = 128
THREAD_INDEX = """
    .reg .u32 %block, %width, %thread, %index;
    mov.u32 %block, %ctaid.x;
    mov.u32 %width, %ntid.x;
    mov.u32 %thread, %tid.x;
    mad.lo.u32 %index, %block, %width, %thread;"""
_MIB = 1 << 20
_LARGEST_COPY = 64 * _MIB
_REPEATS = 2048
NOTHING_WRONG = struct.pack("<QQ", 0, ALL_ONES)


def _sweep(name: str, body: str) -> str:
    """A kernel that visits each word of a range. In the body, %want is what belongs at %address."""
    return f"""
.visible .entry {name}(.param .u64 start, .param .u64 end, .param .u64 key, .param .u64 tally)
{{{THREAD_INDEX}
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
    mul.lo.u64 %want, %address, {SPREAD:#x};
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
{{{THREAD_INDEX}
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
    mad.lo.u64 %whole, %whole, {SPREAD:#x}, 1;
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
    return (address * SPREAD & ALL_ONES) ^ key


def pack(seeds: Sequence[Seed]) -> bytes:
    return b"".join(struct.pack("<Qdf4x", *seed) for seed in seeds)


def sums(seeds: Sequence[Seed], repeats: int) -> bytes:
    """What `calculate` must write for one thread of each lane."""
    return b"".join(struct.pack("<Q", _chains(seed) * repeats & ALL_ONES) for seed in seeds)


def _chains(seed: Seed) -> int:
    whole, double, single = seed.whole, seed.double, _to_single(seed.single)
    for _ in range(STEPS):
        whole = (whole * SPREAD + 1) & ALL_ONES
        double = double * (1 - double) * _GROWTH
        single = _to_single(_to_single(single * _to_single(1 - single)) * _GROWTH)
    return whole + sum(map(int, struct.unpack("<QI", struct.pack("<df", double, single))))


def _to_single(value: float) -> float:
    return float(struct.unpack("f", struct.pack("f", value))[0])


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
        self._tally_at = device.allocate(len(NOTHING_WRONG))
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

    def check_memory_during(self, work: Callable[[Callable[[], None]], None]) -> None:
        """`work` launches its own kernel, and then calls its argument to start the memory test next to it."""
        key = self._random.getrandbits(64)

        def start() -> None:
            self._sweep("fill", key, beside=True)
            self._sweep("verify", key, beside=True)

        self._device.upload(self._tally_at, NOTHING_WRONG)
        self._device.finish()
        work(start)
        self._device.finish()
        wrong, _ = read_tally(self._device, self._tally_at)
        if wrong:
            raise WrongAnswer(_memory_complaint(wrong))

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

    def _sweep(self, kernel: str, key: int, *, beside: bool = False) -> None:
        for span in self._ranges:
            self._device.launch(kernel, span.start, span.stop, key, self._tally_at, beside=beside)

    def _verify(self, key: int) -> tuple[int, int, float]:
        self._device.upload(self._tally_at, NOTHING_WRONG)
        seconds = self._device.seconds(partial(self._sweep, "verify", key))
        return (*read_tally(self._device, self._tally_at), seconds)


def read_tally(device: Device, address: int) -> tuple[int, int]:
    """How many wrong words `verify` has found, and the lowest address among them."""
    wrong, lowest = struct.unpack("<QQ", device.download(address, len(NOTHING_WRONG)))
    return wrong, lowest


def _memory_complaint(wrong: int) -> str:
    return f"its memory gave back {wrong} wrong word{'s' * (wrong > 1)}"
