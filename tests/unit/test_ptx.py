"""The kernels' own text, run by a small interpreter."""

import random
import struct

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.components.nvidia import cuda
from tests.support.ptx import launch

START, END, TALLY, KEY = 64, 64 + 8 * 101, 0, 0x0123456789ABCDEF


def filled():
    memory = bytearray(struct.pack("<QQ", 0, cuda.ALL_ONES).ljust(END + 64, b"\0"))
    launch(cuda.PTX, "fill", 3, 4, memory, START, END, KEY, TALLY)
    return memory


def test_fill_writes_each_word_of_its_range_and_no_other():
    memory = filled()
    assert list(struct.unpack_from("<101Q", memory, START)) == [cuda.word(at, KEY) for at in range(START, END, 8)]
    assert memory[16:START] + memory[END:] == bytes(48 + 64)


@pytest.mark.parametrize("planted", [[], [START], [END - 1], [END - 8, START + 200, START + 43]])
def test_verify_counts_planted_wrong_words_and_names_the_first(planted):
    memory = filled()
    for byte in planted:
        memory[byte] ^= 0x80
    launch(cuda.PTX, "verify", 3, 4, memory, START, END, KEY, TALLY)
    first = min((byte - byte % 8 for byte in planted), default=cuda.ALL_ONES)
    assert struct.unpack_from("<QQ", memory, TALLY) == (len(planted), first)


def test_calculate_gives_the_answer_that_the_host_expects():
    draw = random.Random(1)
    seeds = [cuda.Seed(draw.getrandbits(64), draw.uniform(0.1, 0.9), draw.uniform(0.1, 0.9)) for _ in range(cuda.LANES)]
    packed = cuda.pack(seeds)
    memory = bytearray(packed + bytes(8 * 36))
    launch(cuda.PTX, "calculate", 2, 18, memory, 0, len(packed), 2)
    assert memory[len(packed) :] == (cuda.sums(seeds, 2) * 2)[: 8 * 36]


def test_a_small_error_in_a_chain_grows_and_does_not_fade():
    sums = {cuda.sums([cuda.Seed(1, 0.3 + step * 2**-50, 0.3)], 1) for step in range(100)}
    assert len(sums) == 100
