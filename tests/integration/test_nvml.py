"""The real nvidia-ml-py and our readers, against a library compiled with NVIDIA's nvml.h."""

import ctypes
from pathlib import Path

import pynvml
import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.base.probe import Probe
from ansible_collections.gpu.runbooks.plugins.module_utils.components.nvidia import nvml
from ansible_collections.gpu.runbooks.plugins.module_utils.model.snapshot import Ecc, Gpu, Mig, MigInstance
from tests.support.commands import compile_library, nvidia_file


@pytest.fixture(autouse=True)
def library(tmp_path, monkeypatch):
    header = nvidia_file("nvidia-nvml-dev", "nvml.h")
    built = compile_library(Path(__file__).with_name("nvml.c"), header, tmp_path / "libnvidia-ml.so.580.1.2")
    monkeypatch.setattr(pynvml, "CDLL", lambda name: ctypes.CDLL(built))


def test_every_field():
    report = Probe(nvml.read_gpus, 30).report()
    assert report.error is None
    library, new, old = report.items
    assert library == nvml.Library("580.1.2", count=3)
    assert new == Gpu(
        pci="0000:ab:00", uuid="GPU-new", index=0, minor=5, name="Test GPU", serial="1650000000001", architecture=9,
        vgpu_guest=True, persistence=True, power_limit_mw=500000, default_power_limit_mw=700000, recovery_action=4,
        part_number="692-1", vbios="96.00", ecc_volatile=Ecc(25, 2, 5, 0), ecc_aggregate=Ecc(25, 2, 2**33 + 5, 2**33),
        rows_remapped=13, banks_without_spares=3, pages_retired=8, temperature=61, memory_temperature=66,
        thermal_margin=-2, utilisation=97, memory_in_use=25, power_mw=310000, min_power_limit_mw=200000, sm_clock=1980,
        clock_events=["sw_power_cap", "hw_thermal_slowdown"], pcie_generation=5, pcie_width=8, pcie_replays=144,
        nvlink_errors=2**33 + 2, fabric_unhealthy=True, fabric_degraded=True, is_coherent=True,
        domain="00ab0000-0000-0000-0000-000000000001.32766",
        location="chassis 1820000000001, slot 255, tray 0, module 2",
        sram_threshold_exceeded=True, remap_pending=True, remap_failed=False, repair_pending=True,
        nvlinks=["switch", "0009:ab:00"], fabric_state=3, fabric_status=10,
        mig=Mig(True, False, [MigInstance(9, 4, 4, [11])], ["MIG-one"]),
    )  # fmt: skip
    assert old == Gpu(
        pci="0009:ab:00", uuid="GPU-old", index=1, minor=0, name="Test GPU", architecture=7, vgpu_guest=False,
        persistence=False, retirement_pending=True, nvlinks=[], fabric_state=2, fabric_status=0,
        temperature=70, thermal_margin=18, fan=45, clock_events=["hw_slowdown", "hw_power_brake_slowdown"],
        unread={"repair_pending": "Unknown Error"},
    )  # fmt: skip


def test_a_mig_layout_is_completed_and_then_left_alone(monkeypatch):
    wanted = [MigInstance(9, 0, 4, [11]), MigInstance(9, 4, 4, [11, 11, 11])]
    assert Probe(lambda: nvml.restore_mig("GPU-new", Mig(True, True, wanted)), 30).report().items == [False]
    monkeypatch.setenv("REMAP_IS_DONE", "1")

    def restore_twice():
        for _ in range(2):
            yield from nvml.restore_mig("GPU-new", Mig(True, True, wanted))
        yield from nvml.read_gpus()

    report = Probe(restore_twice, 30).report()
    assert report.error is None
    assert report.items[3].mig.instances == wanted
