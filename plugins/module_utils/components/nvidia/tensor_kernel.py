"""The number formats of the tensor cores, and the PTX that multiplies matrices in each."""

from __future__ import annotations

from itertools import product
from typing import NamedTuple, Sequence

from .exercise import LANES, SPREAD, THREAD_INDEX, WORD

# A tile is two left matrices of 16 rows and four right ones of 8 columns. Each lane holds 16 registers of it.
LEFT, RIGHT = 2, 4
PAIRS = list(product(range(LEFT), range(RIGHT)))
TILE_BYTES = LANES * 16 * 4
# How often each product is added to its sum. Sums start at a half, so that none is a zero, whose sign may vary.
PASSES, START = 32, 0.5
_HOPPER = 90


class Format(NamedTuple):
    name: str
    ptx_type: str
    bits: int
    capability: int
    ptx_version: str
    # The bits of 1.0.
    one: int
    # Random values vary in these bits: the sign, the mantissa and the exponent's last three. None reaches 2.
    varying: int

    @property
    def depth(self) -> int:
        """The length of the rows that one instruction multiplies."""
        return 256 // self.bits

    @property
    def kernel(self) -> str:
        return f"multiply_{self.ptx_type}"

    def obstacle(self, capability: int) -> str:
        if capability < self.capability:
            return "which need a newer GPU"
        # From Hopper to the B300, the driver turns an FP8 `mma` into FP16 instructions. Only Hopper has `wgmma`.
        is_emulated = self.bits == 8 and _HOPPER < capability < 120
        return "which this test cannot run on Blackwell" if is_emulated else ""

    def encode(self, values: Sequence[int]) -> bytes:
        """Takes only 1, 2 and their negatives."""
        sign = 1 << self.bits - 1
        codes = ((self.one if abs(it) == 1 else sign >> 1) | sign * (it < 0) for it in values)
        return b"".join(code.to_bytes(self.bits // 8, "little") for code in codes)


FORMATS = (
    Format("BF16", "bf16", 16, 80, "7.0", 0x3F80, 0x83FF),
    Format("FP16", "f16", 16, 80, "7.0", 0x3C00, 0x9FFF),
    Format("TF32", "tf32", 32, 80, "7.0", 0x3F800000, 0x83FFE000),
    Format("FP8", "e4m3", 8, 89, "8.4", 0x38, 0xBF),
)


def _registers(name: str, first: int, count: int) -> str:
    return "{" + ", ".join(f"%{name}{first + it}" for it in range(count)) + "}"


def _lines(each: Sequence[str]) -> str:
    return "\n    ".join(each)


class _Instructions(NamedTuple):
    """How a kernel adds a tile's products to its sums."""

    target: str
    each_pass: Sequence[str]
    declarations: Sequence[str] = ()
    before: Sequence[str] = ()
    after: Sequence[str] = ()


def _mma(form: Format) -> _Instructions:
    mma = f"mma.sync.aligned.m16n8k{form.depth}.row.col.f32.{form.ptx_type}.{form.ptx_type}.f32"
    operands = [
        (_registers("d", 4 * at, 4), _registers("a", 4 * left, 4), _registers("b", 2 * right, 2))
        for at, (left, right) in enumerate(PAIRS)
    ]
    return _Instructions(f"sm_{form.capability}", [f"{mma} {d}, {a}, {b}, {d};" for d, a, b in operands])


def _wgmma(form: Format) -> _Instructions:
    """The same products with Hopper's instruction, which takes all the right matrices at once from shared memory."""
    wgmma = f"wgmma.mma_async.sync.aligned.m64n{8 * RIGHT}k{form.depth}.f32.{form.ptx_type}.{form.ptx_type}"
    operands = [(_registers("d", 4 * RIGHT * it, 4 * RIGHT), _registers("a", 4 * it, 4)) for it in range(LEFT)]
    # One register of every lane makes a block of 8 by 16 bytes. The descriptor gives the start, and the distances to a
    # column's second block and to the next eight columns, all in units of 16 bytes.
    block = 4 * LANES
    distances = block // 16 << 16 | 2 * block // 16 << 32
    return _Instructions(
        "sm_90a",
        [
            "wgmma.fence.sync.aligned;",
            *(f"{wgmma} {d}, {a}, %descriptor, 1, 1, 1;" for d, a in operands),
            "wgmma.commit_group.sync.aligned;",
        ],
        [f".shared .align {block} .b8 right[{2 * RIGHT * block}];", ".reg .u32 %place;", ".reg .u64 %descriptor;"],
        [
            "mov.u32 %place, right;",
            "cvt.u64.u32 %descriptor, %place;",
            "and.b64 %descriptor, %descriptor, 0x3FFFF;",
            "shr.u64 %descriptor, %descriptor, 4;",
            f"add.u64 %descriptor, %descriptor, {distances:#x};",
            "mad.lo.u32 %place, %lane, 4, %place;",
            # Every warp stores the same values, once all have finished with the previous ones.
            "bar.sync 0;",
            *(f"st.shared.b32 [%place+{it * block}], %b{it};" for it in range(2 * RIGHT)),
            "fence.proxy.async;",
            "bar.sync 0;",
        ],
        ["wgmma.wait_group.sync.aligned 0;"],
    )


def ptx(form: Format, capability: int) -> str:
    """One module for each format, so that a driver which refuses one still runs the others."""
    instructions = _wgmma(form) if (form.bits, capability) == (8, _HOPPER) else _mma(form)
    loads = [
        f"ld.global.v4.b32 {_registers(name, first, 4)}, [%tile+{part * LANES * 16}];"
        for part, (name, first) in enumerate(product("ab", (0, 4)))
    ]
    sums = range(4 * len(PAIRS))
    fold = ("mov.b32 %bits, %d{};", "cvt.u64.u32 %part, %bits;", f"mad.lo.u64 %digest, %digest, {SPREAD:#x}, %part;")
    return f""".version {form.ptx_version}
.target {instructions.target}
.address_size 64
.visible .entry {form.kernel}(.param .u64 tiles, .param .u64 size, .param .u64 repeats, .param .u64 planted,
    .param .u64 digests, .param .u64 places)
{{{THREAD_INDEX}
    .reg .u32 %lane, %pass, %bits, %flip;
    .reg .b32 %a<8>, %b<8>;
    .reg .f32 %d<{len(sums)}>;
    .reg .u64 %tiles, %tile, %last, %offset, %left, %planted, %target, %digest, %part;
    .reg .pred %more, %sound;
    {_lines(instructions.declarations)}
    ld.param.u64 %tiles, [tiles];
    ld.param.u64 %last, [size];
    ld.param.u64 %left, [repeats];
    ld.param.u64 %planted, [planted];
    sub.u64 %last, %last, 1;
    and.b32 %lane, %index, {LANES - 1};
    mad.wide.u32 %tiles, %lane, 16, %tiles;
    cvt.u64.u32 %part, %index;
    setp.ne.u64 %sound, %part, %planted;
    mov.u32 %flip, 0x80000000;
    @%sound mov.u32 %flip, 0;
    mov.u64 %offset, 0;
    mov.u64 %digest, 0;
REPEAT:
    add.u64 %tile, %tiles, %offset;
    {_lines(loads)}
    xor.b32 %a0, %a0, %flip;
    {_lines(instructions.before)}
    {_lines([f"mov.f32 %d{it}, {START};" for it in sums])}
    mov.u32 %pass, {PASSES};
PASS:
    {_lines(instructions.each_pass)}
    sub.u32 %pass, %pass, 1;
    setp.ne.u32 %more, %pass, 0;
    @%more bra PASS;
    {_lines(instructions.after)}
    {_lines([line.format(it) for it in sums for line in fold])}
    add.u64 %offset, %offset, {TILE_BYTES};
    and.b64 %offset, %offset, %last;
    sub.u64 %left, %left, 1;
    setp.ne.u64 %more, %left, 0;
    @%more bra REPEAT;
    ld.param.u64 %target, [digests];
    mad.wide.u32 %target, %index, {WORD}, %target;
    st.global.u64 [%target], %digest;
    ld.param.u64 %target, [places];
    mad.wide.u32 %target, %block, 4, %target;
    mov.u32 %bits, %smid;
    st.global.u32 [%target], %bits;
    ret;
}}"""
