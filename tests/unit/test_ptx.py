"""The kernels' own text, run by a small interpreter."""

import random
import struct

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.components.nvidia import exercise, tensor, tensor_kernel
from tests.support.ptx import NUMBERS, decode, launch

START, END, TALLY, KEY = 64, 64 + 8 * 101, 0, 0x0123456789ABCDEF


def filled():
    memory = bytearray(struct.pack("<QQ", 0, exercise.ALL_ONES).ljust(END + 64, b"\0"))
    launch(exercise.PTX, "fill", 3, 4, memory, START, END, KEY, TALLY)
    return memory


def test_fill_writes_each_word_of_its_range_and_no_other():
    memory = filled()
    assert list(struct.unpack_from("<101Q", memory, START)) == [exercise.word(at, KEY) for at in range(START, END, 8)]
    assert memory[16:START] + memory[END:] == bytes(48 + 64)


@pytest.mark.parametrize("planted", [[], [START], [END - 1], [END - 8, START + 200, START + 43]])
def test_verify_counts_planted_wrong_words_and_names_the_first(planted):
    memory = filled()
    for byte in planted:
        memory[byte] ^= 0x80
    launch(exercise.PTX, "verify", 3, 4, memory, START, END, KEY, TALLY)
    first = min((byte - byte % 8 for byte in planted), default=exercise.ALL_ONES)
    assert struct.unpack_from("<QQ", memory, TALLY) == (len(planted), first)


def test_calculate_gives_the_answer_that_the_host_expects():
    draw = random.Random(1)
    seeds = [
        exercise.Seed(draw.getrandbits(64), draw.uniform(0.1, 0.9), draw.uniform(0.1, 0.9))
        for _ in range(exercise.LANES)
    ]
    packed = exercise.pack(seeds)
    memory = bytearray(packed + bytes(8 * 36))
    launch(exercise.PTX, "calculate", 2, 18, memory, 0, len(packed), 2)
    assert memory[len(packed) :] == (exercise.sums(seeds, 2) * 2)[: 8 * 36]


def test_a_small_error_in_a_chain_grows_and_does_not_fade():
    sums = {exercise.sums([exercise.Seed(1, 0.3 + step * 2**-50, 0.3)], 1) for step in range(100)}
    assert len(sums) == 100


def multiply(form, tiles, repeats=1, planted=exercise.ALL_ONES, blocks=1, capability=89, width=32):
    """Each block's digests and its multiprocessor."""
    size = 8 * width
    end = len(tiles) + size * blocks
    memory = bytearray(tiles + bytes((size + 4) * blocks))
    source = tensor_kernel.ptx(form, capability)
    launch(source, form.kernel, blocks, width, memory, 0, len(tiles), repeats, planted, len(tiles), end)
    digests = [bytes(memory[at : at + size]) for at in range(len(tiles), end, size)]
    return digests, struct.unpack_from(f"<{blocks}I", memory, end)


@pytest.fixture(params=tensor_kernel.FORMATS, ids=lambda it: it.name)
def matrices(request):
    random.seed(1)
    return tensor.Matrices.draw(request.param)


def test_multiply_gives_the_hosts_answer_except_in_the_block_with_a_planted_error(matrices):
    (sound, planted), places = multiply(matrices.form, matrices.exact_tile, planted=45, blocks=2)
    assert (sound, planted != sound, places) == (matrices.exact_digests, True, (100, 101))


def test_hoppers_instruction_gives_the_same_fp8_answers():
    random.seed(1)
    form, exact_tile, exact_digests, tiles = tensor.Matrices.draw(tensor_kernel.FORMATS[-1])
    assert "wgmma" in tensor_kernel.ptx(form, 90)
    assert multiply(form, exact_tile, capability=90)[0] == [exact_digests]
    assert multiply(form, tiles, 2, planted=3, capability=90) == multiply(form, tiles, 2, planted=3)


def test_blackwells_instruction_gives_the_same_fp8_answers_in_every_warp():
    random.seed(1)
    form, exact_tile, exact_digests, tiles = tensor.Matrices.draw(tensor_kernel.FORMATS[-1])
    assert "tcgen05.mma" in tensor_kernel.ptx(form, 100)
    assert multiply(form, exact_tile, capability=100, width=256)[0] == [exact_digests * 8]
    (sound,), (planted,) = multiply(form, tiles, 2)[0], multiply(form, tiles, 2, planted=3)[0]
    assert multiply(form, tiles, 2, 6 * 32 + 3, capability=100, width=256)[0] == [sound * 6 + planted + sound]


def test_multiply_takes_the_tiles_in_turn_and_starts_again_after_the_last():
    random.seed(1)
    form, _, _, tiles = tensor.Matrices.draw(tensor_kernel.FORMATS[0])
    one, two = tiles[: tensor_kernel.TILE_BYTES], tiles[tensor_kernel.TILE_BYTES : 2 * tensor_kernel.TILE_BYTES]
    assert multiply(form, one + two, 3) == multiply(form, one + two + one + one, 3) != multiply(form, one, 3)


def test_random_matrices_use_both_signs_and_the_whole_mantissa_and_cannot_overflow(matrices):
    kind, data = matrices.form.ptx_type, matrices.random_tiles[: 4 * tensor_kernel.TILE_BYTES]
    size = NUMBERS[kind][0] // 8
    values = [decode(int.from_bytes(data[at : at + size], "little"), kind) for at in range(0, len(data), size)]
    step = {"bf16": 2**-7, "f16": 2**-10, "tf32": 2**-10, "e4m3": 2**-3}[kind]
    assert -2 < min(values) < -1.5 < 1.5 < max(values) < 2
    assert min(abs(it) for it in values) < 2**-6
    assert {abs(it) / step % 2 for it in values if abs(it) >= 1} == {0, 1}
