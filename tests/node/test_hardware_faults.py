"""Ports, drives, memory, CPUs and PCIe on a lab node: each fault beside a harmless look-alike, and its repair."""

import json
import os
from dataclasses import replace

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.actions import burn_in, external
from ansible_collections.gpu.runbooks.plugins.module_utils.base import host
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle import conclusion
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from tests.support.node import pass_time, stops, write

CARD = "sys/class/infiniband/mlx5_1"
PORT, NIC = f"{CARD}/ports/1", "sys/bus/pci/devices/0000:41:00.0"
DOWN = {f"{PORT}/state": "1: DOWN", f"{PORT}/counters/link_downed": 1}
ETHERNET = {f"{PORT}/link_layer": "Ethernet", f"{NIC}/net/eth1/flags": "0x1003"}
ROUTE = "Iface Destination Gateway Flags RefCnt Use Metric Mask\n{} 00000000 0100000A 0003 0 0 0 00000000"
RAIL = "\n{} 00000000 0100000A 0003 0 0 1000 00000000"
DIMM, AER = "sys/devices/system/edac/mc/mc0", "sys/bus/pci/devices/0000:18:00.0/aer_dev_"
MEMINFO, ARRAY = "sys/devices/system/node/node0/meminfo", "sys/block/md0/md"
READ_ONLY = {"proc/mounts": "/dev/md0 / ext4 ro 0 0"}
CPUS = "sys/devices/system/cpu"


def keys(card, *values):
    port = f"sys/class/infiniband/{card}/ports/1"
    return {f"{port}/link_layer": "InfiniBand", **{f"{port}/pkeys/{at}": it for at, it in enumerate(values)}}


def errors(name, count):
    return {f"{AER}correctable": "TOTAL_ERR_COR 0", f"{AER}{name}": f"RxErr {count}\nTOTAL_ERR_COR {count}"}


def corrected(count):
    return {f"{DIMM}/ce_count": count, f"{DIMM}/dimm0/dimm_ce_count": count}


# The files at the first inspection, the files ten minutes later, and the rules that then fire.
CASES = {
    "a port goes down": ({}, {f"{PORT}/state": "1: DOWN"}, ["infiniband"]),
    "a port went down before the first inspection": (DOWN, {}, ["infiniband"]),
    "a port has no cable": ({f"{PORT}/state": "1: DOWN"}, {}, ["port_unused"]),
    "a port waits for the subnet manager": ({}, {f"{PORT}/state": "2: INIT"}, ["port_inactive"]),
    "a RoCE port goes down": (ETHERNET, DOWN, ["infiniband"]),
    "a management port goes down": ({**ETHERNET, "proc/net/route": ROUTE.format("eth1")}, DOWN, []),
    "a member of the management bond goes down": (
        {**ETHERNET, f"{NIC}/net/eth1/upper_bond0/flags": "", "proc/net/route": ROUTE.format("upper_bond0")},
        DOWN,
        [],
    ),
    "a management port goes down and loses its route": (
        {**ETHERNET, "proc/net/route": ROUTE.format("eth1")},
        {**DOWN, "proc/net/route": ROUTE.format("eth0")},
        [],
    ),
    "a rail with a default route goes down": (
        {**ETHERNET, "proc/net/route": ROUTE.format("eth0") + "".join(RAIL.format(it) for it in ("eth1", "eth2"))},
        DOWN,
        ["infiniband"],
    ),
    "all ports slow": (
        {},
        {f"{it}/rate": "100 Gb/sec (1X NDR)" for it in (PORT, PORT.replace("_1", "_0"))},
        ["port_slower"] * 2,
    ),
    "someone switches a port off": (ETHERNET, {**DOWN, f"{NIC}/net/eth1/flags": "0x1002"}, []),
    "a port flaps": ({}, {f"{PORT}/counters/link_downed": 2}, ["port_flapping"]),
    "a port went down once": ({}, {f"{PORT}/counters/link_downed": 1}, []),
    "a port flapped long ago": ({f"{PORT}/counters/link_downed": 40}, {}, []),
    "a switch restarts twice": (
        {},
        {f"{it}/counters/link_downed": 2 for it in (PORT, PORT.replace("_1", "_0"))},
        ["ports_flapping"],
    ),
    "link errors rise": ({}, {f"{PORT}/counters/symbol_error": 500}, ["port_errors"]),
    "a link drops with a burst of errors": (
        {},
        {f"{PORT}/counters/symbol_error": 65535, f"{PORT}/counters/link_downed": 1},
        ["port_had_errors"],
    ),
    "all links have errors": (
        {},
        {f"{it}/counters/symbol_error": 500 for it in (PORT, PORT.replace("_1", "_0"))},
        ["ports_erring"],
    ),
    "a network volume is read-only after errors": (
        {"sys/class/nvme/nvme1/model": "Amazon Elastic Block Store"},
        {"proc/mounts": "/dev/nvme1n1 /data ext4 ro 0 0", "sys/fs/ext4/nvme1n1/errors_count": 1},
        [],
    ),
    "link errors are old": ({f"{PORT}/counters/symbol_error": 65000}, {f"{PORT}/counters/symbol_error": 65010}, []),
    "a port slows": ({}, {f"{PORT}/rate": "200 Gb/sec (2X NDR)"}, ["port_slow"]),
    "a port was always slower": ({f"{PORT}/rate": "200 Gb/sec (2X NDR)"}, {}, ["port_slower"]),
    "another kind of card is slower": ({f"{PORT}/rate": "200 Gb/sec (4X HDR)", f"{CARD}/board_id": "MT_2"}, {}, []),
    "a port lacks its peers' key": (
        {**keys("mlx5_0", "0xffff", "0x0000", "0x8005"), **keys("mlx5_1", "0x7fff")},
        {},
        ["partition_key_differs"],
    ),
    "a drive dies": ({}, {"sys/class/nvme/nvme1/state": "dead"}, ["drive_lost"]),
    "a drive is being reset": ({}, {"sys/class/nvme/nvme1/state": "resetting"}, []),
    "a drive vanishes": ({}, {"sys/class/nvme/nvme1/transport": ""}, ["drive_lost"]),
    "a drive is exchanged": ({}, {"sys/class/nvme/nvme1/serial": "NEW"}, []),
    "both drives are exchanged, and a third is added": (
        {},
        {"sys/class/nvme/nvme2/transport": "pcie", **{f"sys/class/nvme/nvme{it}/serial": f"N{it}" for it in range(3)}},
        [],
    ),
    "a cloud's volume is detached": (
        {"sys/class/nvme/nvme1/model": "Amazon Elastic Block Store"},
        {"sys/class/nvme/nvme1/transport": ""},
        [],
    ),
    "an array is degraded": ({}, {f"{ARRAY}/degraded": 1, f"{ARRAY}/dev-sdb/state": "faulty"}, ["array_degraded"]),
    "an array is rebuilt": ({}, {f"{ARRAY}/degraded": 1, f"{ARRAY}/sync_action": "recover"}, ["array_rebuilding"]),
    "an array is checked": ({}, {f"{ARRAY}/degraded": 0, f"{ARRAY}/sync_action": "check"}, []),
    "read-only after errors": ({}, {**READ_ONLY, "sys/fs/ext4/md0/errors_count": 3}, ["filesystem_failed"]),
    "read-only on purpose": ({}, READ_ONLY, []),
    "corrected errors rise": (corrected(1), corrected(60), ["dimm_error_rate"]),
    "corrected errors are few": (corrected(60), corrected(61), []),
    "the log has lost an uncorrected error": (
        {},
        {f"{DIMM}/ue_count": 1, f"{DIMM}/dimm0/dimm_ue_count": 1},
        ["dimm_uncorrected"],
    ),
    "an uncorrected error has no place": (
        {},
        {f"{DIMM}/ue_count": 1, f"{DIMM}/ue_noinfo_count": 1},
        ["dimm_uncorrected"],
    ),
    "one thread is switched off": (
        {f"{CPUS}/cpu0/topology/thread_siblings_list": "0,56"},
        {f"{CPUS}/online": "0-110"},
        [],
    ),
    "a DIMM is gone": ({}, {MEMINFO: "Node 0 MemTotal: 2046270464 kB"}, ["memory_missing"]),
    "a crash kernel takes more": ({}, {MEMINFO: "Node 0 MemTotal: 2110000000 kB"}, []),
    "a socket is gone": ({}, {f"{CPUS}/online": "0-55"}, ["cores_missing"]),
    "SMT is switched off": (
        {f"{CPUS}/cpu0/topology/thread_siblings_list": "0,56"},
        {f"{CPUS}/online": "0-55", f"{CPUS}/cpu0/topology/thread_siblings_list": "0"},
        [],
    ),
    "PCIe errors rise": (errors("correctable", 5), errors("correctable", 900), ["aer_error_rate"]),
    "PCIe errors are from the boot": (errors("correctable", 900), {}, []),
    "the log has lost a fatal PCIe error": ({}, errors("fatal", 1), ["aer_fatal"]),
    "a mount of fstab is missing": ({"etc/fstab": "files:/data /data/ nfs4 defaults 0 0"}, {}, ["mount"]),
    "a mount is made on demand": ({"etc/fstab": "files:/data /data nfs4 noauto 0 0\n# files:/old /old nfs rw"}, {}, []),
}


@pytest.mark.parametrize("name", CASES)
def test_what_the_nodes_files_show(node, name):
    first, later, expected = CASES[name]
    write(node, first)
    node.inspect()
    pass_time(node, 600)
    write(node, later)
    assert node.fired_rules() == expected


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"expected_parts": {"ports": "2", "drives": "2", "memory_gib": "2048", "cores": "112"}}, []),
        ({"expected_parts": {"ports": "3"}}, ["port_count"]),
        ({"expected_parts": {"drives": "3"}}, ["drive_count"]),
        ({"expected_parts": {"memory_gib": "4096"}}, ["memory_missing"]),
        ({"partition_keys": ["0x8005"]}, ["partition_key"]),
        ({"mounts": ["/data"]}, ["mount_lost"]),
    ],
)
def test_the_inventory_shows_at_the_first_inspection_what_is_missing(node, settings, expected):
    write(node, keys("mlx5_1", "0xffff"))
    node.settings = replace(node.settings, **settings)
    assert node.fired_rules() == expected


@pytest.mark.parametrize(("warning", "expected"), [(0, []), (2, ["drive_hot"]), ({"value": 9}, ["drive_warning"])])
def test_a_drives_smart_log(node, monkeypatch, warning, expected):
    run, answer = host.run, json.dumps({"critical_warning": warning})

    def with_nvme(argv, *more, **options):
        if argv[0] == "nvme":
            return host.Command(argv, 0, answer if "/dev/nvme1" in argv else '{"critical_warning": 0}')
        return run(argv, *more, **options)

    monkeypatch.setattr(host, "run", with_nvme)
    assert node.fired_rules() == expected


def test_a_slow_smart_log_hides_no_other_fault(node):
    with node.change() as machine:
        machine.delays["nvme"] = 60
    write(node, {f"{ARRAY}/degraded": 1})
    node.settings.probe_timeout = 6
    assert "array_degraded" in node.fired_rules()


def test_a_full_disk_only_degrades_the_node(node, monkeypatch):
    monkeypatch.setattr(os, "statvfs", lambda _: os.statvfs_result((4096, 4096, 10**8, 10, 0, 0, 0, 0, 0, 255)))
    assert (node.fired_rules(), node.inspect().verdict.value) == (["disk_full"], "degraded")


@pytest.mark.parametrize(
    ("fault", "part"),
    [
        ("infiniband_down", "network mlx5_1/1"),
        ("infiniband_flapping", "network mlx5_1/1"),
        ("nvme_failed", "disk nvme1"),
        ("dimm_uncorrected", "memory CPU_SrcID#0_MC#1_Chan#2_DIMM#0"),
    ],
)
def test_a_bad_part_is_drained_named_and_returned_once_it_is_replaced(node, fault, part):
    node.inject(fault)
    assert node.slurm_check().is_drained
    run = node.begin(node.new_run(runbook="rma"))
    assert (run.next_runbook, run.suspect_names) == ("rma", [part])
    conclusion.finish(run, Reason.CASE_FILED, node.settings)
    node.inject("parts_replaced")
    assert node.inspect().runbook == "rma", "only validation closes it"
    assert node.repair(runbook="return_to_service") is Reason.RETURNED
    assert (node.inspect().verdict.value, node.truth["actions"]) == ("healthy", [])


def test_a_port_that_is_still_down_after_a_reboot_is_not_returned(node):
    node.inject("infiniband_down")
    conclusion.finish(node.fenced(node.new_run(runbook="rma")), Reason.CASE_FILED, node.settings)
    with node.change() as machine:
        machine.boot(cold=True)
    assert node.repair(runbook="return_to_service") is Reason.FAULT_PERSISTS
    assert node.repair(runbook="return_to_service", force=True) is Reason.RETURNED
    assert node.fired_rules() == ["port_unused"]


def test_a_port_that_comes_back_with_its_switch_needs_no_technician(node):
    node.inject("infiniband_down")
    assert node.slurm_check().is_drained
    node.inject("parts_replaced")
    assert (node.repair(), node.truth["in_service"], node.truth["actions"]) == (Reason.VALIDATED, True, [])


@pytest.mark.parametrize(("fault", "then"), [("adapter_hung", "rma"), ("aer_fatal", "quarantine")])
def test_a_reboot_cures_it_and_a_second_fault_holds_the_node(node, fault, then):
    node.inject(fault)
    assert node.repair(runbook=node.inspect().runbook) is Reason.REPAIRED
    assert (node.truth["actions"], node.truth["healthy"], node.fired_rules()) == (["reboot"], True, [])
    node.inject(fault)
    node.inspect()
    assert node.last_run.next_runbook == then


def test_a_lost_gpu_keeps_its_own_ladder_beside_its_ports_error(node):
    node.inject("xid79_cold", "aer_fatal")
    assert node.repair(runbook="drain_and_reboot") is Reason.FAULT_PERSISTS
    node.inject("aer_fatal")
    node.inspect()
    assert node.last_run.next_runbook == "power_cycle"


@pytest.mark.parametrize("ports", [None, "1"])
def test_a_burn_in_refuses_a_port_that_is_down_unless_the_inventory_allows_it(node, ports):
    node.inject("infiniband_uncabled")
    node.settings = replace(node.settings, expected_parts={"ports": ports} if ports else {})
    run = node.fenced(node.new_run(runbook="burn_in"))
    external.accept_visit(run, node.settings)
    if ports:
        assert burn_in.soak(run, burn_in.Plan(seconds=0.2), node.settings).gpus
    else:
        with stops(Reason.TEST_FAILED, "mlx5_1/1"):
            burn_in.soak(run, burn_in.Plan(seconds=0.2), node.settings)
