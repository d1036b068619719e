"""The load test's kernels, and the answers that they must give. The driver compiles PTX for any GPU."""

from __future__ import annotations

import struct
from typing import NamedTuple, Sequence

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
SOURCE = "\n".join(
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
