"""The number formats of the tensor cores, and the PTX that multiplies matrices in each."""

from __future__ import annotations

from itertools import product
from typing import NamedTuple, Sequence

from .cuda import THREADS_PER_BLOCK
from .exercise import LANES, SPREAD, THREAD_INDEX, WORD

# A tile is two left matrices of 16 rows and four right ones of 8 columns. Each lane holds 16 registers of it.
LEFT, RIGHT = 2, 4
PAIRS = list(product(range(LEFT), range(RIGHT)))
TILE_BYTES = LANES * 16 * 4
# How often each product is added to its sum. Sums start at a half, so that none is a zero, whose sign may vary.
PASSES, START = 32, 0.5
_HOPPER = 90
# The B200 and the B300, each with the first PTX version that knows it.
_BLACKWELL = {100: "8.6", 103: "8.8"}
# In shared memory, one register of every lane makes a block of 8 lines by 16 bytes.
_BLOCK = 4 * LANES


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
        # From Hopper up to capability 12, the driver turns an FP8 `mma` into FP16 instructions.
        is_emulated = self.bits == 8 and _HOPPER < capability < 120 and capability not in _BLACKWELL
        return "which this test has no code for on this GPU" if is_emulated else ""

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

    version: str
    target: str
    each_pass: Sequence[str]
    start: Sequence[str] = ()
    before_passes: Sequence[str] = ()
    after_passes: Sequence[str] = ()
    end: Sequence[str] = ()


def _mma(form: Format) -> _Instructions:
    mma = f"mma.sync.aligned.m16n8k{form.depth}.row.col.f32.{form.ptx_type}.{form.ptx_type}.f32"
    operands = [
        (_registers("d", 4 * at, 4), _registers("a", 4 * left, 4), _registers("b", 2 * right, 2))
        for at, (left, right) in enumerate(PAIRS)
    ]
    each_pass = [f"{mma} {d}, {a}, {b}, {d};" for d, a, b in operands]
    return _Instructions(form.ptx_version, f"sm_{form.capability}", each_pass)


def _in_shared_memory(name: str, blocks: int, flags: int = 0) -> list[str]:
    """Declares matrices, with a register for their descriptor and one for this lane's place in the first block."""
    # The start, and the distances to a line's second block and to the next eight lines, all in units of 16 bytes.
    distances = _BLOCK // 16 << 16 | 2 * _BLOCK // 16 << 32
    return [
        f".shared .align {_BLOCK} .b8 {name}[{blocks * _BLOCK}];",
        f".reg .u32 %{name}_place;",
        f".reg .u64 %{name}_descriptor;",
        f"mov.u32 %{name}_place, {name};",
        f"cvt.u64.u32 %{name}_descriptor, %{name}_place;",
        f"and.b64 %{name}_descriptor, %{name}_descriptor, 0x3FFFF;",
        f"shr.u64 %{name}_descriptor, %{name}_descriptor, 4;",
        f"add.u64 %{name}_descriptor, %{name}_descriptor, {distances | flags:#x};",
        f"mad.lo.u32 %{name}_place, %lane, 4, %{name}_place;",
    ]


# Every warp stores the same values.
_STORE_RIGHT = [f"st.shared.b32 [%right_place+{it * _BLOCK}], %b{it};" for it in range(2 * RIGHT)]


def _wgmma(form: Format) -> _Instructions:
    """The same products with Hopper's instruction, which takes all the right matrices at once from shared memory."""
    wgmma = f"wgmma.mma_async.sync.aligned.m64n{8 * RIGHT}k{form.depth}.f32.{form.ptx_type}.{form.ptx_type}"
    operands = [(_registers("d", 4 * RIGHT * it, 4 * RIGHT), _registers("a", 4 * it, 4)) for it in range(LEFT)]
    return _Instructions(
        form.ptx_version,
        "sm_90a",
        start=_in_shared_memory("right", 2 * RIGHT),
        before_passes=["bar.sync 0;", *_STORE_RIGHT, "fence.proxy.async.shared::cta;", "bar.sync 0;"],
        each_pass=[
            "wgmma.fence.sync.aligned;",
            *(f"{wgmma} {d}, {a}, %right_descriptor, 1, 1, 1;" for d, a in operands),
            "wgmma.commit_group.sync.aligned;",
        ],
        after_passes=["wgmma.wait_group.sync.aligned 0;"],
    )


def _tcgen05(capability: int) -> _Instructions:
    """The same products in FP8 with Blackwell's instruction, which keeps the sums in tensor memory.

    The block's first thread multiplies for all. One instruction takes the rows of four warps, from shared memory.
    """
    warps, columns, own_blocks = THREADS_PER_BLOCK // LANES, 8 * RIGHT, 4 * LEFT
    all_columns, descriptor_version = warps // 4 * columns, 1 << 46
    # Sums in FP32, and the shape. The zeros ask for E4M3 with each line's values next to each other.
    instruction = 1 << 4 | columns // 8 << 17 | 128 // 16 << 24
    # An address in tensor memory has its row in the upper 16 bits. This shape gives each lane the sums that `mma` does.
    sums = [(f"[%sums+{16 * it << 16}]", _registers("d", 4 * RIGHT * it, 4 * RIGHT)) for it in range(LEFT)]
    shape = f"sync.aligned.16x256b.x{RIGHT}.b32"
    barrier = ["tcgen05.fence::before_thread_sync;", "bar.sync 0;", "tcgen05.fence::after_thread_sync;"]
    start = [
        *_in_shared_memory("right", 2 * RIGHT, descriptor_version),
        *_in_shared_memory("left", warps * own_blocks, descriptor_version),
        ".shared .align 8 .b8 finished[8];",
        ".shared .align 4 .b8 allocated[4];",
        ".reg .b32 %warp, %memory, %sums, %phase, %tries, %instruction;",
        ".reg .u64 %rows;",
        ".reg .pred %later_warp, %later_thread, %adds;",
        "shr.u32 %warp, %thread, 5;",
        "setp.ne.u32 %later_warp, %warp, 0;",
        "setp.ne.u32 %later_thread, %thread, 0;",
        f"mad.lo.u32 %left_place, %warp, {own_blocks * _BLOCK}, %left_place;",
        "mov.u32 %phase, 0;",
        f"mov.u32 %instruction, {instruction:#x};",
        "setp.ne.u32 %adds, %instruction, 0;",
        "@!%later_thread mbarrier.init.shared.b64 [finished], 1;",
        f"@!%later_warp tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [allocated], {all_columns};",
        "@!%later_warp tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;",
        *barrier,
        "ld.shared.b32 %memory, [allocated];",
        # A warp may reach only its own quarter of the 128 rows.
        "and.b32 %sums, %warp, 3;",
        f"mad.lo.u32 %sums, %sums, {LANES << 16}, %memory;",
        "shr.u32 %warp, %warp, 2;",
        f"mad.lo.u32 %sums, %warp, {columns}, %sums;",
    ]
    before_passes = [
        *_STORE_RIGHT,
        *(f"st.shared.b32 [%left_place+{at * _BLOCK}], %a{it};" for at, it in enumerate((0, 2, 1, 3, 4, 6, 5, 7))),
        *(f"tcgen05.st.{shape} {address}, {d};" for address, d in sums),
        "tcgen05.wait::st.sync.aligned;",
        "fence.proxy.async.shared::cta;",
        *barrier,
        "@%later_thread bra MULTIPLIED;",
    ]
    each_pass = [
        line
        for it in range(warps // 4)
        for line in (
            f"add.u64 %rows, %left_descriptor, {it * 4 * own_blocks * _BLOCK // 16};",
            f"tcgen05.mma.cta_group::1.kind::f8f6f4 [%memory+{it * columns}], %rows, %right_descriptor,"
            " %instruction, %adds;",
        )
    ]
    after_passes = [
        "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [finished];",
        # A wait with no end would count as a hung GPU. A trap that like GPUs share counts as the test's own mistake.
        f"mov.u32 %tries, {1 << 26};",
        "WAIT:",
        "sub.u32 %tries, %tries, 1;",
        "setp.ne.u32 %more, %tries, 0;",
        "@!%more trap;",
        "mbarrier.test_wait.parity.shared.b64 %more, [finished], %phase;",
        "@!%more bra WAIT;",
        "xor.b32 %phase, %phase, 1;",
        "MULTIPLIED:",
        *barrier,
        *(f"tcgen05.ld.{shape} {d}, {address};" for address, d in sums),
        "tcgen05.wait::ld.sync.aligned;",
    ]
    end = [*barrier, f"@!%later_warp tcgen05.dealloc.cta_group::1.sync.aligned.b32 %memory, {all_columns};"]
    return _Instructions(
        _BLACKWELL[capability], f"sm_{capability}a", each_pass, start, before_passes, after_passes, end
    )


def _instructions(form: Format, capability: int) -> _Instructions:
    if form.bits == 8 and capability == _HOPPER:
        return _wgmma(form)
    return _tcgen05(capability) if form.bits == 8 and capability in _BLACKWELL else _mma(form)


def ptx(form: Format, capability: int) -> str:
    """One module for each format, so that a driver which refuses one still runs the others."""
    instructions = _instructions(form, capability)
    loads = [
        f"ld.global.v4.b32 {_registers(name, first, 4)}, [%tile+{part * LANES * 16}];"
        for part, (name, first) in enumerate(product("ab", (0, 4)))
    ]
    sums = range(4 * len(PAIRS))
    fold = ("mov.b32 %bits, %d{};", "cvt.u64.u32 %part, %bits;", f"mad.lo.u64 %digest, %digest, {SPREAD:#x}, %part;")
    return f""".version {instructions.version}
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
    {_lines(instructions.start)}
REPEAT:
    add.u64 %tile, %tiles, %offset;
    {_lines(loads)}
    xor.b32 %a0, %a0, %flip;
    {_lines([f"mov.f32 %d{it}, {START};" for it in sums])}
    {_lines(instructions.before_passes)}
    mov.u32 %pass, {PASSES};
PASS:
    {_lines(instructions.each_pass)}
    sub.u32 %pass, %pass, 1;
    setp.ne.u32 %more, %pass, 0;
    @%more bra PASS;
    {_lines(instructions.after_passes)}
    {_lines([line.format(it) for it in sums for line in fold])}
    add.u64 %offset, %offset, {TILE_BYTES};
    and.b64 %offset, %offset, %last;
    sub.u64 %left, %left, 1;
    setp.ne.u64 %more, %left, 0;
    @%more bra REPEAT;
    {_lines(instructions.end)}
    ld.param.u64 %target, [digests];
    mad.wide.u32 %target, %index, {WORD}, %target;
    st.global.u64 [%target], %digest;
    ld.param.u64 %target, [places];
    mad.wide.u32 %target, %block, 4, %target;
    mov.u32 %bits, %smid;
    st.global.u32 [%target], %bits;
    ret;
}}"""
