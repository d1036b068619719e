"""The load test's host side against a library compiled with NVIDIA's cuda.h, and its PTX against ptxas."""

import ctypes
from pathlib import Path

import pynvml
import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.components.nvidia import cuda, stress
from ansible_collections.gpu.runbooks.plugins.module_utils.model.load_test import Level
from ansible_collections.gpu.runbooks.plugins.module_utils.model.snapshot import Gpu
from tests.support.commands import compile_library, execute, nvidia_file


@pytest.fixture
def try_gpu(tmp_path, monkeypatch):
    here, load = Path(__file__).parent, ctypes.CDLL
    built = compile_library(here / "cuda.c", nvidia_file("nvidia-cuda-runtime-cu12", "cuda.h"), tmp_path / "cuda.so")
    nvml = compile_library(here / "nvml.c", nvidia_file("nvidia-nvml-dev", "nvml.h"), tmp_path / "nvml.so")
    monkeypatch.setattr(ctypes, "CDLL", lambda name: load(built))
    monkeypatch.setattr(pynvml, "CDLL", lambda name: load(nvml))

    def try_gpu(flaw):
        monkeypatch.setenv("FLAW", flaw)
        return stress.run([Gpu("0000:ab:00", "GPU-new", 0)], Level.QUICK, 30)[0]

    return try_gpu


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
    ],
)
def test_each_flaw_is_caught(try_gpu, flaw, failure):
    assert try_gpu(flaw).failure == failure


@pytest.mark.parametrize(("flaw", "advice"), [("no fabric", "Fabric Manager"), ("no uvm", "nvidia_uvm")])
def test_a_fault_of_the_software_is_not_the_gpus(try_gpu, flaw, advice):
    tried = try_gpu(flaw)
    assert (tried.failure, advice in tried.obstacle) == (None, True)


@pytest.mark.parametrize("target", ["sm_50", "sm_70", "sm_80", "sm_90", "sm_100", "sm_120"])
def test_the_ptx_assembles(tmp_path, target):
    (tmp_path / "load.ptx").write_text(cuda.PTX)
    ptxas = nvidia_file("nvidia-cuda-nvcc-cu12", "ptxas")
    done = execute(ptxas, "--warning-as-error", "--gpu-name", target, "load.ptx", "--output-file", "load.cubin")
    assert done.returncode == 0, done.stderr
