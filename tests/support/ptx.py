"""Runs the few PTX instructions that the load test uses.

The threads of a block run one at a time, and meet at each `mma` and barrier. So it finds few races.
"""

import functools
import itertools
import math
import operator
import re
import struct
from collections import Counter

_FORMATS = {"u32": "<I", "b32": "<I", "u64": "<Q", "b64": "<Q", "f32": "<f", "f64": "<d"}
_OPERATIONS = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "xor": operator.xor,
    "shr": operator.rshift,
    "ge": operator.ge,
    "ne": operator.ne,
    "min": min,
    "mad": lambda a, b, c: a * b + c,
    **dict.fromkeys(("mov", "cvt"), lambda value: value),
}
# The bits of each format, and how many of them are its exponent.
NUMBERS = {"f16": (16, 5), "bf16": (16, 8), "tf32": (32, 8), "e4m3": (8, 4)}
# Where a lane's values lie in the matrix, counted down its columns, as (extent, stride) for each digit of the lane and
# then of the value. The facts are those of MMA_Traits in NVIDIA's CUTLASS, for A and B by the product's depth.
_LAYOUTS = {
    8: ([(4, 16), (8, 1), (2, 8), (2, 64)], [(4, 8), (8, 1), (2, 32)]),
    16: ([(4, 32), (8, 1), (2, 16), (2, 8), (2, 128)], [(4, 16), (8, 1), (2, 8), (2, 64)]),
    32: ([(4, 64), (8, 1), (4, 16), (2, 8), (2, 256)], [(4, 32), (8, 1), (4, 8), (2, 128)]),
}
_RESULT_LAYOUT = [(4, 32), (8, 1), (2, 16), (2, 8)]
_WARP = 32


def launch(source, kernel, blocks, width, memory, *arguments):
    """memory is a bytearray, and an address is an offset into it. Block n runs on multiprocessor 100 + n."""
    header, body = re.search(rf"\.entry {kernel}\((.*?)\)\s*{{(.*?)\n}}", source, re.DOTALL).groups()
    lines = [re.findall(r"{.*?}|[^\s,;]+", line) for line in body.splitlines() if line.strip() and ".reg" not in line]
    floats = {}
    for kind, names in re.findall(r"\.reg \.(f\d\d) (.*);", body):
        for name, count in re.findall(r"(%\w+)(?:<(\d+)>)?", names):
            floats.update(dict.fromkeys([f"{name}{it}" for it in range(int(count))] if count else [name], kind))
    parameters = dict(zip(re.findall(r"\.u64 (\w+)", header), arguments, strict=True))
    symbols, size = {}, 1024
    for name, length in re.findall(r"\.shared .* (\w+)\[(\d+)\];", body):
        symbols[name], size = size, size + int(length)
    for number in range(blocks):
        block = _Block(size)
        known = {"%ctaid.x": number, "%nctaid.x": blocks, "%ntid.x": width, "%smid": 100 + number}
        threads = [
            _Thread({**known, **symbols, **parameters, "%tid.x": it}, floats, memory, block) for it in range(width)
        ]
        for waiting, *others in zip(*(thread.run(lines) for thread in threads), strict=True):
            assert all(it == waiting for it in others)
            for first in range(0, width, _WARP) if waiting[0] != "bar.sync" else ():
                (_mma if waiting[0].startswith("mma") else _wgmma)(threads[first : first + _WARP], *waiting)
        assert not block.tensor_memory, "a kernel must free its tensor memory"


def decode(bits, kind):
    """Normal and subnormal numbers. An infinity or a NaN comes out as a huge number."""
    width, exponent_bits = NUMBERS[kind]
    exponent, mantissa = divmod(bits % 2 ** (width - 1), scale := 2 ** (width - 1 - exponent_bits))
    size = math.ldexp(bool(exponent) + mantissa / scale, max(exponent, 1) - (2 ** (exponent_bits - 1) - 1))
    return -size if bits >> width - 1 else size


def _position(layout, lane, value):
    number, position = lane + _WARP * value, 0
    for extent, stride in layout:
        number, digit = divmod(number, extent)
        position += digit * stride
    return position


def _mma(warp, opcode, *operands):
    depth, kind = int(re.search(r"m16n8k(\d+)\.row\.col\.f32", opcode)[1]), opcode.split(".")[-2]
    d, a, b, c = (re.findall(r"%\w+", it) for it in operands)
    held = [tuple(tuple(thread.registers[name] for name in names) for thread in warp) for names in (a, b)]
    _add(warp, d, c, _product(depth, kind, *held))


def _wgmma(warp, opcode, sums, left, descriptor, *scales):
    """One warp's 16 rows. In CUTLASS, they lie as for `mma`, and B without swizzling is ((8,n),2):((1,SBO),LBO)."""
    columns, depth = map(int, re.search(r"m64n(\d+)k(\d+)\.f32", opcode).groups())
    d, a = re.findall(r"%\w+", sums), re.findall(r"%\w+", left)
    start, leading, stride, rest = (warp[0].registers[descriptor] >> shift & 0xFFFF for shift in (0, 16, 32, 48))
    assert (rest, scales) == (0, ("1", "1", "1"))
    for group in range(columns // 8):
        places = [
            [16 * (start + lane // 4 + group * stride + half * leading) + lane % 4 * 4 for half in (0, 1)]
            for lane in range(_WARP)
        ]
        memory = warp[0].block.shared_memory
        b = tuple(tuple(struct.unpack_from("<I", memory, at)[0] for at in own) for own in places)
        held, own = tuple(tuple(thread.registers[name] for name in a) for thread in warp), d[4 * group : 4 * group + 4]
        _add(warp, own, own, _product(depth, opcode.split(".")[-1], held, b))


def _add(warp, d, c, products):
    for thread, sums in zip(warp, products, strict=True):
        for target, addend, value in zip(d, c, sums, strict=True):
            thread.registers[target] = _single(thread.registers[addend] + value)


@functools.cache
def _product(depth, kind, *held):
    width = NUMBERS[kind][0]
    a, b = (
        {
            _position(layout, lane, at): decode(word >> shift & 2**width - 1, kind)
            for lane, words in enumerate(lanes)
            for at, (word, shift) in enumerate(itertools.product(words, range(0, 32, width)))
        }
        for layout, lanes in zip(_LAYOUTS[depth], held, strict=True)
    )
    places = [[divmod(_position(_RESULT_LAYOUT, lane, at), 16) for at in range(4)] for lane in range(_WARP)]
    return [[sum(a[m + 16 * k] * b[n + 8 * k] for k in range(depth)) for n, m in own] for own in places]


class _Block:
    """Shared memory, and Blackwell's instructions. The facts are those of UMMA and Copy_Traits in CUTLASS."""

    # For each digit of the lane and of the register: its extent, and its step in an address of tensor memory.
    _SUMS = ((4, 2), (8, 1 << 16), (2, 1), (2, 8 << 16), (4, 8))
    _FIRST_COLUMN = 128

    def __init__(self, size):
        self.shared_memory, self.tensor_memory, self.issued, self.phases = bytearray(size), {}, [], {}

    def alloc(self, thread, target, columns):
        assert int(columns) in (32, 64, 128, 256)
        assert thread.value("%tid.x") < _WARP
        struct.pack_into("<I", self.shared_memory, thread.value(target), self._FIRST_COLUMN)
        self.tensor_memory = dict.fromkeys(self._cells(self._FIRST_COLUMN, 128, int(columns)), math.nan)

    def dealloc(self, thread, address, columns):
        for cell in self._cells(thread.value(address), 128, int(columns)):
            self.tensor_memory.pop(cell, None)

    def st(self, thread, address, registers):
        for name, cell in self._own_cells(thread, address, registers):
            self.tensor_memory[cell] = thread.registers[name]

    def ld(self, thread, registers, address):
        for name, cell in self._own_cells(thread, address, registers):
            thread.registers[name] = self.tensor_memory[cell]

    def mma(self, thread, *operands):
        self.issued.append(tuple(map(thread.value, operands)))

    def init(self, thread, barrier, count):
        assert count == "1"
        self.phases[thread.value(barrier)] = 0

    def commit(self, thread, barrier):
        for (address, left, right, instruction, adds), times in Counter(self.issued).items():
            rows, columns = (instruction >> 24 & 31) * 16, (instruction >> 17 & 63) * 8
            assert (rows, instruction & ~(31 << 24 | 63 << 17), adds) == (128, 1 << 4, 1)
            pairs = itertools.product(self._lines(left, rows), self._lines(right, columns))
            for cell, (row, column) in zip(self._cells(address, rows, columns), pairs, strict=True):
                dot = sum(map(operator.mul, row, column))
                for _ in range(times):
                    self.tensor_memory[cell] = _single(self.tensor_memory[cell] + dot)
        self.issued = []
        self.phases[thread.value(barrier)] ^= 1

    def test_wait(self, thread, target, barrier, phase):
        assert self.phases[thread.value(barrier)] != thread.value(phase), "this phase never ends"
        thread.registers[target] = True

    def _own_cells(self, thread, address, registers):
        warp, lane = divmod(thread.value("%tid.x"), _WARP)
        for at, name in enumerate(re.findall(r"%\w+", registers)):
            cell = thread.value(address) + _position(self._SUMS, lane, at)
            assert cell in self.tensor_memory
            assert (cell >> 16) // _WARP == warp % 4
            yield name, cell

    def _lines(self, descriptor, count):
        start, leading, stride = (descriptor >> shift & 0x3FFF for shift in (0, 16, 32))
        assert descriptor >> 46 == 1
        places = [[16 * (start + it % 8 + it // 8 * stride + half * leading) for half in (0, 1)] for it in range(count)]
        return [[decode(byte, "e4m3") for at in own for byte in self.shared_memory[at : at + 16]] for own in places]

    @staticmethod
    def _cells(address, rows, columns):
        return [address + (row << 16) + column for row in range(rows) for column in range(columns)]


def _single(value):
    return struct.unpack("f", struct.pack("f", value))[0]


class _Thread:
    def __init__(self, registers, floats, memory, block):
        self.registers, self.floats, self.memory, self.block = registers, floats, memory, block

    def run(self, lines):
        at = 0
        while True:
            words, at = list(lines[at]), at + 1
            if words[0].endswith(":") or (words[0].startswith("@") and not self.holds(words.pop(0)[1:])):
                continue
            assert words[0] != "trap"
            if words[0] == "ret":
                return
            if words[0] == "bra":
                at = lines.index([f"{words[1]}:"])
            elif words[0].startswith(("mma.", "wgmma.mma", "bar.")):
                yield words
            elif words[0].startswith((".shared", "fence.", "wgmma.", "tcgen05.fence", "tcgen05.wait", "tcgen05.rel")):
                continue
            elif words[0].startswith(("tcgen05.", "mbarrier.")):
                getattr(self.block, words[0].split(".")[1])(self, *words[1:])
            elif words[0].startswith("ld.global.v4.b32"):
                loaded = struct.unpack_from("<4I", self.memory, self.value(words[2]))
                self.registers.update(zip(re.findall(r"%\w+", words[1]), loaded, strict=True))
            else:
                self.execute(words[0].split("."), *words[1:])

    def holds(self, condition):
        return bool(self.registers[condition.lstrip("!")]) != condition.startswith("!")

    def execute(self, opcode, target, *sources):
        layout, values = _FORMATS["u64" if "wide" in opcode else opcode[-1]], [self.value(it) for it in sources]
        memory = self.block.shared_memory if "shared" in opcode else self.memory
        if opcode[0] == "st":
            struct.pack_into(layout, memory, self.value(target), *values)
        elif opcode[0] == "ld":
            self.registers[target] = values[0] if "param" in opcode else struct.unpack_from(layout, memory, *values)[0]
        elif opcode[0] == "atom":
            (old,) = struct.unpack_from(layout, self.memory, values[0])
            struct.pack_into(layout, self.memory, values[0], _OPERATIONS[opcode[2]](old, values[1]))
        elif opcode[0] == "mov" and sources[0] in self.floats:
            (self.registers[target],) = struct.unpack(layout, struct.pack(_FORMATS[self.floats[sources[0]]], *values))
        else:
            result = _OPERATIONS[opcode[opcode[0] == "setp"]](*values)
            fitted = result if isinstance(result, float) else result % 256 ** struct.calcsize(layout)
            (self.registers[target],) = struct.unpack(layout, struct.pack(layout, fitted))

    def value(self, operand):
        if operand.startswith("["):
            return sum(map(self.value, operand.strip("[]").split("+")))
        if operand[0].isdigit():
            return float(operand) if "." in operand else int(operand, 0)
        return self.registers[operand]
