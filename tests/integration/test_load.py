"""The load test's host side against a library compiled with NVIDIA's cuda.h, and its PTX against ptxas."""

import ctypes
import re
from pathlib import Path

import pynvml
import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.components.nvidia import (
    exercise,
    peer_copies,
    stress,
    tensor_kernel,
)
from ansible_collections.gpu.runbooks.plugins.module_utils.model.load_test import Crash, Level, Trial
from ansible_collections.gpu.runbooks.plugins.module_utils.model.snapshot import Gpu
from tests.support.commands import compile_library, execute, nvidia_file

NAMES = ["BF16", "FP16", "TF32", "FP8"]


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    here, tmp_path = Path(__file__).parent, tmp_path_factory.mktemp("libraries")
    built = compile_library(here / "cuda.c", nvidia_file("nvidia-cuda-runtime-cu12", "cuda.h"), tmp_path / "cuda.so")
    nvml = compile_library(here / "nvml.c", nvidia_file("nvidia-nvml-dev", "nvml.h"), tmp_path / "nvml.so")
    return built, nvml


@pytest.fixture
def try_node(libraries, monkeypatch):
    (built, nvml), load = libraries, ctypes.CDLL
    monkeypatch.setattr(ctypes, "CDLL", lambda name: load(built))
    monkeypatch.setattr(pynvml, "CDLL", lambda name: load(nvml))
    monkeypatch.setattr(peer_copies, "_SIZE", 1 << 16)
    by_uuid = pynvml.nvmlDeviceGetHandleByUUID
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", lambda _: by_uuid("GPU-new"))

    def try_node(flaw, count=3, only=None, nvlinks=("switch",), test=lambda gpus: stress.run(gpus, Level.QUICK, 30)):
        monkeypatch.setenv("FLAW", flaw)
        if only is not None:
            monkeypatch.setenv("FLAWED", f"GPU-{only}")
        return test([Gpu(f"0000:a{it}:00", f"GPU-{it}", it, nvlinks=list(nvlinks)) for it in range(count)])

    return try_node


@pytest.fixture
def try_gpu(try_node):
    return lambda flaw: try_node(flaw, 1)[0]


def test_a_sound_gpu_passes_with_its_memory_taken_in_pieces(try_gpu):
    tried = try_gpu("none")
    assert (tried.failure, tried.obstacle, tried.tested_bytes) == (None, None, 23 << 20)
    assert tried.memory_speed == pytest.approx((23 << 20) / 0.0005 / 1e9)
    assert (tried.temperature, tried.sm_clock, tried.clock_events) == (
        61,
        1980,
        ["hw_thermal_slowdown", "sw_power_cap"],
    )


def test_memory_that_is_the_hosts_is_not_all_taken(try_gpu):
    tried = try_gpu("integrated")
    assert (tried.passed, tried.tested_bytes) == (True, 11 << 20)


@pytest.mark.parametrize(
    ("flaw", "failure"),
    [
        ("stuck bit", "its memory gave back 1 wrong word"),
        ("bad float", "its arithmetic gave a wrong answer"),
        ("bad link", "data that was copied to it and back had changed"),
        ("does nothing", "it missed a wrong word that was planted in its memory"),
        ("ecc", "cuEventSynchronize gave CUDA error 214"),
        ("bad tensor core", "multiprocessor 11 got a TF32 product wrong"),
        ("drifts", "its BF16 matrix products changed from one run to the next"),
        ("weak under load", "its memory gave back 1 wrong word"),
        ("crashes under load", "cuLaunchKernel gave CUDA error 715"),
        ("launch fails", "cuLaunchKernel gave CUDA error 719"),
    ],
)
def test_each_flaw_is_caught(try_gpu, flaw, failure):
    assert try_gpu(flaw).failure == failure


@pytest.mark.parametrize(("flaw", "advice"), [("no fabric", "Fabric Manager"), ("no uvm", "nvidia_uvm")])
def test_a_fault_of_the_software_is_not_the_gpus(try_gpu, flaw, advice):
    tried = try_gpu(flaw)
    assert (tried.failure, advice in tried.obstacle) == (None, True)


@pytest.mark.parametrize("flaw", ["none", "blackwell"])
def test_a_sound_node_passes_in_every_format_and_between_every_pair(try_node, flaw):
    for tried in try_node(flaw):
        assert (tried.passed, tried.left_out, len(tried.peer_speeds)) == (True, [], 2)
        assert {name: it.multiprocessors for name, it in tried.products.items()} == dict.fromkeys(NAMES, 3)


@pytest.mark.parametrize(
    ("flaw", "failure"),
    [
        ("other rounding", "its BF16 matrix products gave a wrong answer"),
        ("blind", "its BF16 matrix products missed a planted error"),
        ("other answer", "its BF16 matrix products differ from those of like GPUs"),
        ("crashes", "cuLaunchKernel gave CUDA error 715"),
        ("bad tensor core", "multiprocessor 11 got a TF32 product wrong"),
    ],
)
def test_a_gpu_fails_for_what_its_like_do_not_share(try_node, flaw, failure):
    first, flawed, last = try_node(flaw, only=1)
    assert (first.passed, last.passed, flawed.failure[: len(failure)]) == (True, True, failure)


def test_wrong_products_on_every_gpu_neither_blame_nor_prove_one(try_node):
    for tried in try_node("bad tensor core"):
        assert (tried.failure, "multiprocessor 11 got a TF32 product wrong, and every" in tried.obstacle) == (
            None,
            True,
        )


def test_two_gpus_that_disagree_are_neither_blamed_nor_proven(try_node):
    for tried in try_node("other answer", 2, only=1):
        assert (tried.failure, "no answer has a majority" in tried.obstacle) == (None, True)


@pytest.mark.parametrize(
    ("flaw", "left_out", "formats"),
    [
        ("other rounding", "FP8 products, since like GPUs also gave a wrong answer", []),
        ("blind", "FP8 products, since like GPUs also missed a planted error", []),
        ("crashes", "FP8 products, since every like GPU had CUDA error 715", []),
        ("launch fails", "FP8 products, since every like GPU had CUDA error 719", []),
        ("FP8 crashes", "FP8 products, since every like GPU had CUDA error 715", NAMES[:3]),
        ("old driver", "FP8 products, since the driver does not take this PTX version", NAMES[:3]),
        ("ampere", "FP8 products, which need a newer GPU", NAMES[:3]),
        ("thor", "FP8 products, which this test has no code for on this GPU", NAMES[:3]),
        ("volta", "BF16, FP16, TF32, FP8 products, which need a newer GPU", []),
        ("idle multiprocessor", "matrix products on 2 of 3 multiprocessors", NAMES),
        ("no peer access", "copies between GPUs, since cuCtxEnablePeerAccess gave CUDA error 217", NAMES),
        ("nothing arrives", "copies between GPUs, since no word arrived even through the host", NAMES),
    ],
)
def test_what_no_gpu_can_run_is_left_out_and_the_rest_of_the_test_decides(try_node, flaw, left_out, formats):
    for tried in try_node(flaw, 2):
        assert (tried.passed, tried.rounds, list(tried.products)) == (True, 8, formats)
        assert tried.left_out[-1].startswith(left_out)


def test_a_shared_crash_is_no_failure_although_one_gpu_could_not_be_tested():
    gpus, crash = [Gpu(f"0000:a{it}:00", f"GPU-{it}", it) for it in range(3)], Crash("FP8", "CUDA error 715", False)
    calls = ("cuEventRecord", "cuEventSynchronize")
    crashed = [
        Trial(gpu.pci, f"{call} gave CUDA error 715", crash=crash) for gpu, call in zip(gpus[:2], calls, strict=True)
    ]
    trials = stress._test_each(gpus, lambda _: [*crashed, Trial(gpus[2].pci, obstacle="it is busy")])
    assert [(it.failure, it.passed) for it in trials] == [(None, False)] * 3


def test_gpus_that_all_fail_in_one_format_in_different_ways_are_neither_blamed_nor_proven():
    causes = {"0000:a0:00": "CUDA error 719", "0000:a1:00": stress._DISAGREEMENT}
    crashed = [Trial(address, cause, crash=Crash("FP8", cause, True)) for address, cause in causes.items()]
    trials = stress._test_each([Gpu(it, it, 0) for it in causes], lambda _: crashed)
    assert [(it.failure, it.passed) for it in trials] == [(None, False)] * 2


def test_a_crash_of_one_mig_device_does_not_excuse_the_wrong_memory_of_another():
    gpu, crash = Gpu("0000:a0:00", "GPU-0", 0), Crash("FP8", "CUDA error 715", False)
    runs = iter([[Trial(gpu.pci, "wrong word"), Trial(gpu.pci, "715", crash=crash)], [Trial(gpu.pci)] * 2])
    assert stress._test_each([gpu], lambda _: next(runs))[0].failure == "wrong word"


def test_a_burn_in_starts_again_without_code_that_crashes_on_every_gpu(try_node):
    for tried in try_node("crashes", 2, test=lambda gpus: stress.sustain(gpus, 1, 30, lambda: True, 0.3)):
        assert (tried.passed, tried.rounds > 0, len(tried.peer_speeds), len(tried.left_out)) == (True, True, 1, 4)


@pytest.mark.parametrize(
    ("flaw", "blamed", "failure"),
    [
        ("link flips", [1, 2], "1 of 8192 words changed"),
        ("port flips", [2], "1 of 8192 words changed"),
        ("dead link", [1, 2], "no word arrived"),
        ("dead fabric", [0, 1, 2], "no word arrived"),
        ("contained", [1, 2], "cuMemcpyPeer gave CUDA error 226"),
        ("ecc between tests", [1], "cuStreamCreate gave CUDA error 214"),
        ("link error", [1, 2], "cuMemcpyPeer gave CUDA error 220"),
    ],
)
def test_a_bad_copy_fails_the_gpus_that_it_points_to(try_node, flaw, blamed, failure):
    failures = {at: it.failure.rpartition(", ")[2] for at, it in enumerate(try_node(flaw)) if not it.passed}
    assert failures == dict.fromkeys(blamed, failure)


def test_copies_that_the_driver_refuses_for_only_some_pairs_prove_nothing(try_node):
    assert {(it.failure, it.obstacle[-9:]) for it in try_node("one pair refused")} == {(None, "error 217")}


@pytest.mark.parametrize(("nvlinks", "passes"), [((), True), (("switch",), False)])
def test_only_gpus_with_an_nvlink_copy_directly(try_node, nvlinks, passes):
    assert [it.passed for it in try_node("direct copies lose a word", 2, nvlinks=nvlinks)] == [passes] * 2


@pytest.mark.parametrize("target", [50, 70, 80, 89, 90, 100, 103, 120])
def test_the_ptx_assembles_and_keeps_its_values_in_registers(tmp_path, target):
    ptxas = nvidia_file("nvidia-cuda-nvcc-cu12", "ptxas")
    for source in (
        exercise.PTX,
        *(tensor_kernel.ptx(it, target) for it in tensor_kernel.FORMATS if it.capability <= target),
    ):
        (tmp_path / "load.ptx").write_text(source)
        options = (
            "--warning-as-error",
            "--warn-on-spills",
            "--verbose",
            "--gpu-name",
            f"sm_{target}" + "a" * (target in (90, 100, 103)),
        )
        done = execute(ptxas, *options, "load.ptx", "--output-file", "load.cubin")
        assert (done.returncode, "Performance Loss" in done.stderr) == (0, False), done.stderr
        # Two blocks of matrix products must leave a multiprocessor enough of its 65,536 for the memory test.
        assert max(map(int, re.findall(r"Used (\d+) registers", done.stderr))) <= 96
