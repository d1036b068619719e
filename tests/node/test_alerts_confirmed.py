"""Each shipped alert about hardware, the state of a lab node that raises it, and the rule that then confirms it."""

import os
from dataclasses import replace

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.components.registry import diagnose
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.ledger import load_ledger
from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Verdict
from tests.support.node import pass_time, write
from tests.support.promtool import shipped_groups

PORT = "sys/class/infiniband/mlx5_1/ports/1"
# About jobs, the exporter's setup, or the service.
NOT_HARDWARE = ("GpuJob", "GpuRunbooks", "GpuLessBusyThanPeers", "GpuCountersMissing", "GpuXidApplication")


def fault(*names):
    return lambda node: node.inject(*names)


def files(texts):
    return lambda node: write(node, texts)


def xid(code):
    def log(node):
        with node.change() as machine:
            machine.log_xid(machine.gpus[3], code, "pid=1, name=python, an error")

    return log


def gpu(**values):
    def change(node):
        with node.change() as machine:
            vars(machine.gpus[3]).update(values)

    return change


def lose_a_card(node):
    with node.change() as machine:
        del machine.infiniband["mlx5_1"]


def fill_the_disk(node):
    node.patch.setattr(os, "statvfs", lambda _: os.statvfs_result((4096, 4096, 10**8, 10, 0, 0, 0, 0, 0, 255)))


def creep(node):
    for count in (1, 2):
        gpu(ecc_corrected=count)(node)
        pass_time(node, 3700 * count)
        node.inspect()
    gpu(ecc_corrected=3)(node)


def hang(name):
    def inject(node):
        node.inject(name)
        node.use_real_processes()
        node.settings = replace(node.settings, probe_timeout=1)

    return inject


def corrected(count):
    return files({f"sys/devices/system/edac/mc/mc0/{name}": count for name in ("ce_count", "dimm0/dimm_ce_count")})


ON_THE_LAB = {
    "GpuXidFallenOffBus": (xid(79), "xid_79"),
    "GpuXidHardware": (xid(119), "xid_119"),
    "GpuXidMemory": (xid(95), "xid_95"),
    "GpuXidRemapFailed": (xid(64), "xid_64"),
    "GpuXidNvlink": (xid(74), "xid_74"),
    "GpuXidOther": (xid(999), "xid_999"),
    "GpuEccUncorrectable": (gpu(ecc_uncorrected=1), "ecc_uncorrectable"),
    **dict.fromkeys(("GpuRemapPending", "GpuRowsRemapped"), (gpu(remap_pending=True), "remap_pending")),
    "GpuRemapFailed": (gpu(remap_failed=True), "remap_failure"),
    **dict.fromkeys(("GpuMissing", "GpuExporterEmpty"), (gpu(lost=True), "gpu_lost")),
    "GpuCountDropped": (fault("gpu_absent"), "gpu_lost"),
    **dict.fromkeys(("GpuExporterDown", "GpuMetricsFrozen"), (hang("driver_hang"), "driver_hang")),
    "GpuEccRising": (gpu(ecc_corrected=101), "ecc_rate"),
    "GpuEccCreeping": (creep, "ecc_creeping"),
    "GpuHot": (gpu(heat=85), "cooling"),
    "GpuPowerBrake": (fault("power_brake"), "power_brake"),
    "GpuNvlinkErrors": (gpu(nvlink_errors=61), "nvlink_errors"),
    "GpuFabricDown": (fault("fabric_manager_down"), "fabric_manager"),
    "GpuPcieReplays": (gpu(pcie_replays=481), "pcie_replays"),
    "GpuHotterThanPeers": (fault("hot_gpu"), "hot"),
    "GpuSlowerThanPeers": (fault("slow_clock"), "slow_clock"),
    "GpuPcieNarrow": (fault("busy", "pcie_narrow"), "pcie_narrow"),
    "GpuNodePortDown": (fault("infiniband_down"), "infiniband"),
    "GpuNodePortGone": (lose_a_card, "infiniband"),
    "GpuNodePortFlapping": (files({f"{PORT}/counters/link_downed": 2}), "port_flapping"),
    "GpuNodePortSlow": (files({f"{PORT}/rate": "200 Gb/sec (2X NDR)"}), "port_slow"),
    "GpuNodePortErrors": (files({f"{PORT}/counters/port_rcv_errors": 120}), "port_errors"),
    "GpuNodeDriveLost": (files({"sys/class/nvme/nvme1/state": "dead"}), "drive_lost"),
    "GpuNodeArrayDegraded": (files({"sys/block/md0/md/degraded": 1}), "array_degraded"),
    "GpuNodeDiskReadOnly": (
        files({"proc/mounts": "/dev/md0 / ext4 ro 0 0", "sys/fs/ext4/md0/errors_count": 1}),
        "filesystem_failed",
    ),
    "GpuNodeDiskFull": (fill_the_disk, "disk_full"),
    "GpuNodeMemoryUncorrected": (fault("dimm_uncorrected"), "dimm_uncorrected"),
    "GpuNodeMemoryErrors": (corrected(50), "dimm_error_rate"),
    "GpuNodeMemoryMissing": (
        files({"sys/devices/system/node/node0/meminfo": "Node 0 MemTotal: 2058000000 kB"}),
        "memory_missing",
    ),
    "GpuNodeMountFails": (hang("mount_hung"), "mount"),
    "GpuNodePcieLinkDown": (fault("aer_fatal"), "aer_fatal"),
    "GpuNodeTaskHung": (fault("driver_stuck"), "driver_stuck"),
    "GpuNodeRebooted": (lambda node: node.reboot(), "rebooted"),
}
# The lab's NVML gives none of these readings alone.
IN_A_READING = {
    "GpuRetirementPending": ({"retirement_pending": True}, "retirement_pending"),
    "GpuRetirementAtLimit": ({"pages_retired": 63}, "retired_pages"),
    "GpuOverheating": ({"clock_events": ["hw_slowdown", "hw_thermal_slowdown"]}, "cooling"),
    "GpuMemoryHot": ({"memory_temperature": 92}, "hot"),
    "GpuThermalThrottling": ({"clock_events": ["sw_thermal_slowdown"]}, "thermal_slowdown"),
}
# A rate needs an earlier sample. Without one the node shows that the counter is high.
AT_THE_FIRST_INSPECTION = {"GpuNodePortFlapping": "port_flapped", "GpuNodePortErrors": "port_had_errors"}


def test_every_alert_about_hardware_has_a_case():
    alerts = {rule["alert"] for group in shipped_groups() for rule in group["rules"] if "alert" in rule}
    assert {it for it in alerts if not it.startswith(NOT_HARDWARE)} == {*ON_THE_LAB, *IN_A_READING}


@pytest.mark.parametrize("alert", ON_THE_LAB)
def test_the_node_confirms_the_alert(node, alert):
    change, rule = ON_THE_LAB[alert]
    assert node.inspect().findings == []
    change(node)
    verdicts = {it.rule: it.verdict for it in node.inspect().findings}
    assert (verdicts[rule] is Verdict.HEALTHY) is (alert == "GpuNodeRebooted")


@pytest.mark.parametrize("alert", IN_A_READING)
def test_a_reading_confirms_the_alert(node, alert):
    values, rule = IN_A_READING[alert]
    node.inspect()
    vars(node.snapshot.gpus[3]).update(values)
    assert [it.rule for it in diagnose(node.snapshot, load_ledger().history, node.settings).findings] == [rule]


@pytest.mark.parametrize("alert", AT_THE_FIRST_INSPECTION)
def test_a_node_that_was_never_inspected_confirms_a_ports_counters(node, alert):
    ON_THE_LAB[alert][0](node)
    assert [it.rule for it in node.inspect().findings] == [AT_THE_FIRST_INSPECTION[alert]]
