"""Runs the few PTX instructions that the load test uses. The threads of a warp meet at each `mma`."""

import functools
import itertools
import math
import operator
import re
import struct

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
    for block, first in itertools.product(range(blocks), range(0, width, _WARP)):
        shared = {"%ctaid.x": block, "%nctaid.x": blocks, "%ntid.x": width, "%smid": 100 + block, **parameters}
        # Each warp gets shared memory of its own, so the interpreter cannot find a race between warps.
        shared.update({"right": 1024, "shared memory": bytearray(2048)})
        warp = [_Thread({**shared, "%tid.x": it}, floats, memory) for it in range(first, min(first + _WARP, width))]
        for waiting in zip(*(thread.run(lines) for thread in warp), strict=True):
            (_mma if waiting[0][0].startswith("mma") else _wgmma)(warp, *waiting[0])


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
        memory = warp[0].registers["shared memory"]
        b = tuple(tuple(struct.unpack_from("<I", memory, at)[0] for at in own) for own in places)
        held, own = tuple(tuple(thread.registers[name] for name in a) for thread in warp), d[4 * group : 4 * group + 4]
        _add(warp, own, own, _product(depth, opcode.split(".")[-1], held, b))


def _add(warp, d, c, products):
    for thread, sums in zip(warp, products, strict=True):
        for target, addend, value in zip(d, c, sums, strict=True):
            (thread.registers[target],) = struct.unpack("f", struct.pack("f", thread.registers[addend] + value))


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


class _Thread:
    def __init__(self, registers, floats, memory):
        self.registers, self.floats, self.memory = registers, floats, memory

    def run(self, lines):
        at = 0
        while True:
            words, at = list(lines[at]), at + 1
            if words[0].endswith(":") or (words[0].startswith("@") and not self.registers[words.pop(0)[1:]]):
                continue
            if words[0] == "ret":
                return
            if words[0] == "bra":
                at = lines.index([f"{words[1]}:"])
            elif words[0].startswith(("mma.", "wgmma.mma")):
                yield words
            elif words[0].startswith((".shared", "bar.", "fence.", "wgmma.")):
                continue
            elif words[0].startswith("ld.global.v4.b32"):
                loaded = struct.unpack_from("<4I", self.memory, self.value(words[2]))
                self.registers.update(zip(re.findall(r"%\w+", words[1]), loaded, strict=True))
            else:
                self.execute(words[0].split("."), *words[1:])

    def execute(self, opcode, target, *sources):
        layout, values = _FORMATS["u64" if "wide" in opcode else opcode[-1]], [self.value(it) for it in sources]
        if opcode[0] == "st":
            memory = self.registers["shared memory"] if opcode[1] == "shared" else self.memory
            struct.pack_into(layout, memory, self.value(target), *values)
        elif opcode[0] == "ld":
            self.registers[target] = (
                values[0] if "param" in opcode else struct.unpack_from(layout, self.memory, *values)[0]
            )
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
