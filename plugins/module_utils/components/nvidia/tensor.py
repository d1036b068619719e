"""The load test's matrix products on the tensor cores.

Every warp multiplies the same matrices, so all must agree bit for bit. How tensor cores round is not documented, so the
host computes the answer only for small integers, which need no rounding.
"""

from __future__ import annotations

import hashlib
import random
import struct
from collections import Counter, deque
from itertools import product
from operator import mul
from statistics import median
from typing import Callable, NamedTuple, Sequence

from ...model.load_test import Products, Trial
from .cuda import THREADS_PER_BLOCK, Device
from .exercise import ALL_ONES, LANES, SPREAD, WORD, WrongAnswer
from .tensor_kernel import FORMATS, LEFT, PAIRS, PASSES, RIGHT, START, TILE_BYTES, Format, ptx

_TILES = 64
_REPEATS = 16384
# Leaves registers and threads for the memory test, which runs at the same time.
_BLOCKS_PER_MULTIPROCESSOR = 2
_BLOCK_BYTES = THREADS_PER_BLOCK * WORD


class WrongProduct(WrongAnswer):
    """A GPU's multiprocessors disagree."""


class Matrices(NamedTuple):
    """One format's input, which is the same for every GPU of the node."""

    form: Format
    exact_tile: bytes
    # What one warp must write for the exact tile.
    exact_digests: bytes
    random_tiles: bytes

    @classmethod
    def draw(cls, form: Format) -> Matrices:
        def matrices(count: int, lines: int) -> list[list[list[int]]]:
            return [[random.choices((-2, -1, 1, 2), k=form.depth) for _ in range(lines)] for _ in range(count)]

        left, right = matrices(LEFT, 16), matrices(RIGHT, 8)
        return cls(form, _tile(form, left, right), _digests(left, right), _random_tiles(form))


Matrix = Sequence[Sequence[int]]


def _tile(form: Format, left: Sequence[Matrix], right: Sequence[Matrix]) -> bytes:
    """Lays rows and columns out as `mma` wants them: four lanes share a line, and each holds two eighths of it."""
    rows, columns = ([[form.encode(line) for line in matrix] for matrix in side] for side in (left, right))

    def register(line: bytes, lane: int, half: int) -> bytes:
        start = 16 * half + 4 * (lane % 4)
        return line[start : start + 4]

    lanes, halves = range(LANES), (0, 1)
    a = [register(it[lane // 4 + down], lane, half) for it, lane, half, down in product(rows, lanes, halves, (0, 8))]
    two_by_two = (columns[:2], columns[2:])
    b = [register(it[lane // 4], lane, half) for two in two_by_two for lane, it, half in product(lanes, two, halves)]
    return b"".join(a + b)


def _digests(left: Sequence[Matrix], right: Sequence[Matrix]) -> bytes:
    digests = [0] * LANES
    for lane, (rows, columns), down, across in product(range(LANES), product(left, right), (0, 8), (0, 1)):
        dot = sum(map(mul, rows[lane // 4 + down], columns[lane % 4 * 2 + across]))
        (bits,) = struct.unpack("<I", struct.pack("<f", START + PASSES * dot))
        digests[lane] = digests[lane] * SPREAD + bits & ALL_ONES
    return struct.pack(f"<{LANES}Q", *digests)


def _random_tiles(form: Format) -> bytes:
    size = _TILES * TILE_BYTES

    def repeated(bits: int) -> int:
        return int.from_bytes(bits.to_bytes(form.bits // 8, "little") * (size * 8 // form.bits), "little")

    values = random.getrandbits(size * 8) & repeated(form.varying) | repeated(form.one & ~form.varying)
    return values.to_bytes(size, "little")


class Multiplier:
    """Runs one format on one GPU. Raises WrongAnswer as soon as its multiprocessors disagree."""

    def __init__(self, device: Device, matrices: Matrices) -> None:
        self._device, self._matrices, self.form = device, matrices, matrices.form
        device.load(ptx(self.form, device.capability), self.form.kernel)
        self._blocks = device.multiprocessors * _BLOCKS_PER_MULTIPROCESSOR
        self._tiles_at = device.allocate(len(matrices.random_tiles))
        self._results_at = device.allocate(self._blocks * (_BLOCK_BYTES + 4))
        self._reached: set[int] = set()
        self._speeds: deque[float] = deque(maxlen=15)
        self.result = Products()

    def check_exact(self) -> None:
        """Records whether the GPU finds a planted error and gives the host's answer. `compare` judges that."""
        tile, thread = self._matrices.exact_tile, random.randrange(self._blocks * THREADS_PER_BLOCK)
        answer = self._agreed(*self._run(tile, 1)[:2])
        differing = [at for at, block in enumerate(self._run(tile, 1, planted=thread)[0]) if block != answer]
        if differing != [thread // THREADS_PER_BLOCK]:
            self.result.surprise = "missed a planted error"
        elif answer != self._matrices.exact_digests * (THREADS_PER_BLOCK // LANES):
            self.result.surprise = f"gave a wrong answer ({_name(answer)}) for small integers"

    def check_random(self, *meanwhile: Callable[[], object]) -> None:
        blocks, places, seconds = self._run(self._matrices.random_tiles, _REPEATS, meanwhile=meanwhile)
        answer = _name(self._agreed(blocks, places))
        if self.result.answer not in ("", answer):
            raise WrongAnswer(f"its {self.form.name} matrix products changed from one run to the next")
        instructions = self._blocks * THREADS_PER_BLOCK // LANES * _REPEATS * PASSES * len(PAIRS)
        self._reached.update(places)
        self.result.answer, self.result.multiprocessors = answer, len(self._reached)
        self._speeds.append(instructions * 2 * 16 * 8 * self.form.depth / seconds / 1e12)
        self.result.teraflops = median(self._speeds)

    def _run(
        self, tiles: bytes, repeats: int, planted: int = ALL_ONES, meanwhile: Sequence[Callable[[], object]] = ()
    ) -> tuple[list[bytes], Sequence[int], float]:
        """Each block's digests, the multiprocessor on which each block ran, and the seconds that all took."""
        device, size = self._device, self._blocks * _BLOCK_BYTES

        def work() -> None:
            arguments = (self._tiles_at, len(tiles), repeats, planted, self._results_at, self._results_at + size)
            device.launch(self.form.kernel, *arguments, blocks=self._blocks)
            for step in meanwhile:
                step()

        device.upload(self._tiles_at, tiles)
        device.upload(self._results_at, bytes(size + 4 * self._blocks))
        # An upload may return early. The memory test would then start first, and take every thread.
        device.finish()
        seconds = device.seconds(work)
        results = device.download(self._results_at, size + 4 * self._blocks)
        blocks = [results[at : at + _BLOCK_BYTES] for at in range(0, size, _BLOCK_BYTES)]
        return blocks, struct.unpack_from(f"<{self._blocks}I", results, size), seconds

    def _agreed(self, blocks: Sequence[bytes], places: Sequence[int]) -> bytes:
        ((usual, _),) = Counter(blocks).most_common(1)
        wrong = sorted({place for block, place in zip(blocks, places) if block != usual})
        if wrong:
            named = ", ".join(map(str, wrong[:8])) + f" and {len(wrong) - 8} more" * (len(wrong) > 8)
            raise WrongProduct(f"multiprocessor{'s' * (len(wrong) > 1)} {named} got a {self.form.name} product wrong")
        return usual


def _name(digests: bytes) -> str:
    return hashlib.sha256(digests).hexdigest()[:16]


def compare(alike: Sequence[Trial]) -> None:
    """Judges GPUs of one model against each other. A surprise that all of them share is the test's own mistake."""
    for form in FORMATS:
        results = [(it, it.products[form.name]) for it in alike if it.passed and form.name in it.products]
        # One GPU with the host's answer shows that the test is right.
        votes = Counter(it.answer for _, it in results if not it.surprise) or Counter(it.surprise for _, it in results)
        for trial, result in results:
            own, vote = f"its {form.name} matrix products", result.surprise or result.answer
            if vote not in votes:
                trial.failure = f"{own} {result.surprise}"
            elif 2 * max(votes.values()) <= sum(votes.values()):
                trial.obstacle = f"{own} differ from those of like GPUs, and no answer has a majority"
            elif votes[vote] < max(votes.values()):
                trial.failure = f"{own} differ from those of like GPUs"
            elif result.surprise:
                del trial.products[form.name]
                trial.left_out.append(f"{form.name} products, since like GPUs also {result.surprise}")
