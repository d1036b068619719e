"""Each kernel message about the rest of the node, and a healthy line that looks like it."""

import pytest

from tests.support.saved import LOADED, diagnose

MLX5, NVME, PORT = "mlx5_core 0000:1a:00.0", "nvme nvme2:", "pcieport 0000:97:01.0:"
EDAC = "EDAC MC1: {} memory read error on CPU0_DIMM_B2 (channel:1 slot:0 page:0x1f00 offset:0x0 grain:32)"
AER = PORT + " PCIe Bus Error: severity={}, type=Data Link Layer, (Receiver ID)"
MCE = "mce: [Hardware Error]: CPU 12: Machine Check: 0 Bank 5: {}00000000800400"
HUNG = "INFO: task python3:4711 blocked for more than 122 seconds."
LOCKUP = "watchdog: BUG: soft lockup - CPU#7 stuck for 26s! [python3:4711]"
IN_DRIVER, IN_NFS = " _nv012345rm+0x21/0x90 [nvidia]", " nfs_wait_on_request+0x39/0x50 [nfs]"
LUSTRE = "Lustre: data-OST0003-osc-ffff8a00: Connection "
PANIC = "Kernel panic - not syncing: Fatal exception in interrupt"
AMD = "amdgpu 0000:0c:00.0: amdgpu: "


def apei(severity, *lines):
    said = (f"event severity: {severity}", f" Error 0, type: {severity}", *(f"  {it}" for it in lines))
    return [f"{{2}}[Hardware Error]: {it}" for it in said]


def every(seconds, line, count):
    return [(1000 + at * seconds, line) for at in range(count)]


MEMORY = "section_type: memory error"
# A rule: the logs that fire it, and those that must not make the node faulty.
FAULTS = {
    "port_flapping": (
        [every(900, f"{MLX5} mlx5_3: Port: 1 Link DOWN", 2), every(60, f"{MLX5} ens3np0: Link down", 4)],
        [
            every(8 * 3600, f"{MLX5} mlx5_3: Port: 1 Link DOWN", 5),
            [f"{MLX5} rocep1s0: Port: 1 Link DOWN", f"{MLX5} rocep1s0: Link down"],
            [(20, f"{MLX5} ens3np0: Link down"), (25, f"{MLX5} ens3np0: Link down")],
            every(60, f"{MLX5} ens3f0v2: Link down", 4),
            [it for port in range(4) for it in every(900, f"{MLX5} mlx5_{port}: Port: 1 Link DOWN", 2)],
        ],
    ),
    "adapter_hung": (
        [
            [f"{MLX5}: poll_health:803:(pid 0): device's health compromised - reached miss count"],
            [
                f"{MLX5}: wait_func:1184:(pid 7): QUERY_VPORT_STATE(0x750) timeout. "
                "Will cause a leak of a command resource"
            ],
            [f"{MLX5}: health recovery succeeded", f"{MLX5}: poll_health:795:(pid 0): Fatal error 3 detected"],
            ["efa 0000:4f:00.0 rdmap79s0: The device didn't send any completion for admin cmd REG_MR(7) status 0"],
        ],
        [
            [f"{MLX5}: poll_health:795:(pid 0): Fatal error 3 detected", f"{MLX5}: health recovery succeeded"],
            [f"{MLX5}: mlx5_cmd_out_err:838:(pid 9): ACCESS_REG(0x805) op_mod(0x1) failed, status bad resource(0x5)"],
            [f"{MLX5}: mlx5_pcie_event:299:(pid 9): Detected insufficient power on the PCIe slot (27W)."],
        ],
    ),
    "drive_lost": (
        [
            [f"{NVME} Disabling device after reset failure: -19"],
            [f"{NVME} controller is down; will reset: CSTS=0xffffffff"],
        ],
        [
            [f"{NVME} Removing ctrl: NQN nqn.2014-08.org.nvmexpress.discovery"],
            [f"{NVME} Shutdown timeout set to 10 seconds"],
        ],
    ),
    "drive_resets": (
        [every(600, f"{NVME} I/O tag 22 (2016) opcode 0x2 (I/O Cmd) QID 4 timeout, reset controller", 2)],
        [
            every(1, f"{NVME} I/O 7 QID 4 timeout, aborting", 30),
            every(60, f"{NVME} I/O 7 QID 4 timeout, completion polled", 9),
        ],
    ),
    "drive_unreadable": (
        [["blk_update_request: critical medium error, dev nvme2n1, sector 8 op 0x0:(READ)"]],
        [["critical medium error, dev sr0, sector 8 op 0x0:(READ)"], ["I/O error, dev loop3, sector 0 op 0x0:(READ)"]],
    ),
    "array_degraded": (
        [["md/raid1:md0: Disk failure on nvme1n1p2, disabling device."], ["md/raid0md1: Disk failure on sdb detected"]],
        [["md/raid1:md0: active with 2 out of 2 mirrors"], ["md: data-check of RAID array md0"]],
    ),
    "filesystem_failed": (
        [
            ["EXT4-fs (md0): Remounting filesystem read-only"],
            ["XFS (dm-2): Log I/O Error (0x2) detected at xlog_ioend_work+0x6e/0x80 [xfs].  Shutting down filesystem."],
        ],
        [
            ["EXT4-fs (md0): re-mounted. Opts: errors=remount-ro"],
            ["EXT4-fs (loop4): Remounting filesystem read-only"],
            ["XFS (dm-2): User initiated shutdown received. Shutting down filesystem"],
        ],
    ),
    "dimm_uncorrected": (
        [
            [
                EDAC.format("1 UE"),
                MCE.format("bd"),
                "Memory failure: 0x1f00: recovery action for free buddy page: Delayed",
            ],
            apei("fatal", MEMORY, "DIMM location: P0_Node0 DIMM_C1"),
            ["mce: Uncorrected hardware memory error in user-access at 1f00000"],
        ],
        [
            apei("corrected", MEMORY),
            ["soft_offline: 0x1f00: invalidated"],
            ["EDAC MC0: 1 UE [7]: segfault on CPU 3 (core 3)"],
        ],
    ),
    "dimm_error_rate": (
        [every(60, EDAC.format("1 CE"), 50), [EDAC.format("300 CE")]],
        [every(60, EDAC.format("1 CE"), 49), every(7200, EDAC.format("1 CE"), 90)],
    ),
    "machine_check": (
        [[MCE.format("be")], apei("fatal", "section_type: general processor error")],
        [
            [MCE.format("9c"), "mce: [Hardware Error]: Machine check events logged"],
            apei("corrected", "section_type: ARM processor error"),
        ],
    ),
    "aer_fatal": (
        [
            [AER.format("Uncorrectable (Fatal)")],
            [f"{PORT} AER: Uncorrectable (Fatal) error message received from 0000:98:00.0"],
            [f"{PORT} DPC: unmasked uncorrectable error detected"],
            apei("fatal", "section_type: PCIe error", "device_id: 0000:97:01.0"),
        ],
        [
            [AER.format("Uncorrected (Non-Fatal)"), f"{PORT} AER: device recovery failed"],
            [f"{PORT} DPC: error containment capabilities: Int Msg #0, RPExt+"],
            apei("corrected", "section_type: PCIe error", "device_id: 0000:97:01.0"),
        ],
    ),
    "aer_error_rate": ([every(5, AER.format("Correctable"), 100)], [every(600, AER.format("Corrected"), 150)]),
    "driver_stuck": (
        [[HUNG, " schedule+0x4e/0xb0", IN_DRIVER], [LOCKUP, "RIP: 0010:_nv012345rm+0x21/0x90 [nvidia]"]],
        [
            [HUNG, IN_NFS, IN_DRIVER],
            [LOCKUP, "Modules linked in: nvidia_uvm(POE) nvidia(POE)", f" ?{IN_DRIVER}"],
            [HUNG, " </TASK>", IN_DRIVER],
            [HUNG, "WARNING: CPU: 3 PID: 9 at nv.c:100 nv_close+0x1/0x2 [nvidia]", IN_DRIVER],
            [HUNG, " nvfs_io_start_op+0x1/0x2 [nvidia_fs]"],
        ],
    ),
    "driver_crashed": (
        [
            [
                "BUG: kernel NULL pointer dereference, address: 0",
                "Oops: 0000 [#1] SMP",
                "RIP: 0010:uvm_free+0x1/0x9 [nvidia_uvm]",
            ]
        ],
        [
            ["Oops: 0000 [#1] SMP", "RIP: 0010:zfs_read+0x1/0x9 [zfs]"],
            ["traps: app[9] general protection fault ip:1 sp:2"],
        ],
    ),
    "reset_requested": (
        [
            [
                "NVRM: nvCheckOkFailedNoLog: Check failed: "
                "Reset required [NV_ERR_RESET_REQUIRED] (0x00000062) returned from x"
            ]
        ],
        [["NVRM: nvCheckOkFailedNoLog: Check failed: Out of memory [NV_ERR_NO_MEMORY] (0x00000051) returned from x"]],
    ),
    "amdgpu": (
        [[f"{AMD}2 uncorrectable hardware errors detected in umc block"], [f"{AMD}GPU reset(3) failed"]],
        [
            [f"{AMD}0 uncorrectable hardware errors detected in umc block"],
            [f"{AMD}5 correctable hardware errors detected"],
        ],
    ),
    "crashes": ([[PANIC, PANIC]], [[PANIC, f"---[ end {PANIC} ]---"]]),
}
DOWN = f"{MLX5} ens3np0: Link down"
UNREACHABLE = "nvme 0000:c1:00.0: Unable to change power state from D3cold to D0, device inaccessible"
# Further logs, and the one rule that each fires.
MORE = [
    ("port_flapping", [*every(600, DOWN, 5), (200_000, DOWN)]),
    (
        "adapter_hung",
        [f"{MLX5}: print_health_info:441:(pid 0): Health issue observed, firmware internal error, severity(3)"],
    ),
    (
        "adapter_hung",
        [f"{MLX5}: mlx5_function_setup:9:(pid 7): Firmware over 120000 MS in pre-initializing state, aborting"],
    ),
    ("adapter_hung", [f"{MLX5}: PCI slot is unavailable"]),
    ("adapter_hung", ["efa 0000:4f:00.0 rdmap79s0: Admin queue is closed"]),
    ("drive_lost", [f"{NVME} I/O 8 QID 0 timeout, disable controller"]),
    ("drive_lost", [UNREACHABLE]),
    ("drive_lost", [UNREACHABLE, f"{NVME} Disabling device after reset failure: -19"]),
    ("array_degraded", ["md/raid1:md0: active with 1 out of 2 mirrors"]),
    ("array_degraded", ["md/raid:md127: raid level 5 active with 3 out of 4 devices, algorithm 2"]),
    ("array_degraded", ["md: md0: raid0 array has a missing/failed member"]),
    ("dimm_uncorrected", [f"EDAC MC0: 1 UE Multi-bit ECC on P1-DIMMA1 ({'node:0 card:0 ' * 12}page:0x1 offset:0x0)"]),
    ("dimm_uncorrected", ["MCE: Killing python:1234 due to hardware memory corruption fault at 7f00"]),
    ("machine_check", ["Kernel panic - not syncing: Fatal machine check"]),
    ("aer_fatal", [f"{PORT} DPC: containment event, status:0x1f05, ERR_FATAL received from 0000:98:00.0"]),
    ("aer_fatal", [f"{PORT} AER: Uncorrected (Fatal) error received: id=0018"]),
    ("amdgpu", [f"{AMD}device lost from bus!"]),
    ("amdgpu", ["[drm] uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!"]),
    ("driver_stuck", ["rcu: INFO: rcu_sched self-detected stall on CPU", f"RIP: 0010:{IN_DRIVER.strip()}"]),
]
# These are named, and disrupt nothing.
NOTES = [
    ("healthy", "out_of_memory", ["Out of memory: Killed process 4711 (python3) total-vm:1kB"]),
    ("healthy", "out_of_memory", ["Out of memory: Kill process 4711 (python3) score 900 or sacrifice child"]),
    ("degraded", "port_went_down", [DOWN]),
    ("healthy", None, [DOWN, DOWN.replace("down", "up")]),
    ("healthy", None, every(900, f"{MLX5} net1: Link down", 3)),
    (
        "degraded",
        "drive_timeout",
        [f"{NVME} controller is down; will reset", f"{NVME} 64/0/0 default/read/poll queues"],
    ),
    ("healthy", None, ["md/raid1:md0: Disk failure on sdb, disabling device.", "md: md0: recovery done."]),
    ("degraded", "old_machine_check", [(1, MCE.format("ee"))]),
    ("degraded", "kernel_error", ["XFS (md0): Unmount and run xfs_repair"]),
    ("degraded", "kernel_error", [HUNG, (9000, IN_DRIVER)]),
    ("healthy", "dimm_corrected", [EDAC.format("1 CE")]),
    ("healthy", "aer_corrected", [AER.format("Corrected")]),
    ("degraded", "mount", ["nfs: server files01 not responding, still trying"]),
    ("healthy", None, ["nfs: server files01 not responding, still trying", "nfs: server files01 OK"]),
    ("degraded", "mount", [f"{LUSTRE}to data-OST0003 (at 192.0.2.7@o2ib) was lost; in progress operations will wait"]),
    ("degraded", "cable_error", [f"{MLX5}: Port module event[error]: module 0, Cable error, High Temperature"]),
    ("degraded", "kernel_error", apei("fatal", "section type: unknown, 81212a96-09ed-4996-9471-8d729c8e69ed")),
    ("degraded", "kernel_error", [HUNG, IN_NFS]),
    ("degraded", "kernel_error", ["EXT4-fs error (device md0): ext4_find_entry:1455: inode #2: reading directory"]),
]
FORMS = {
    "dmesg": lambda at, text: f"[{at:12.6f}] {text}",
    "syslog": lambda at, text: (
        f"Mar {1 + at // 86400:2} {at // 3600 % 24:02}:{at // 60 % 60:02}:{at % 60:02} gpu07 kernel: [{at}.1] {text}"
    ),
    "pdsh": lambda at, text: f"gpu07: 3,9,{at}000000,-;{text}",
}


def read(lines, form="dmesg"):
    timed = (it if isinstance(it, tuple) else (1000, it) for it in lines)
    return diagnose(kernel_log=LOADED + "".join(f"{FORMS[form](*it)}\n" for it in timed))[1]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("rule", FAULTS)
def test_a_fault_is_found_and_its_look_alike_is_not(rule, form):
    faults, look_alikes = FAULTS[rule]
    for lines in faults:
        assert [it["rule"] for it in read(lines, form)["findings"] if it["verdict"] == "faulty"] == [rule], lines
    for lines in look_alikes:
        assert read(lines, form)["verdict"] in ("healthy", "degraded"), lines


@pytest.mark.parametrize(("verdict", "rule", "lines"), NOTES)
def test_what_is_no_fault_is_named(verdict, rule, lines):
    answer = read(lines)
    assert (answer["verdict"], answer["runbook"]) == (verdict, None)
    assert [it["rule"] for it in answer["findings"]] == [rule] * bool(rule)


@pytest.mark.parametrize("rule", FAULTS)
def test_a_name_that_a_user_chose_forges_no_fault(rule):
    for lines in FAULTS[rule][0]:
        timed = [it if isinstance(it, tuple) else (1000, it) for it in lines]
        assert read([(at, f'audit: type=1400 name="{text}"') for at, text in timed])["verdict"] == "healthy"


def test_one_failed_drive_gets_the_case_and_not_what_was_on_it():
    answer = read([it for rule in ("drive_lost", "array_degraded", "filesystem_failed") for it in FAULTS[rule][0][0]])
    assert [it["device"]["id"] for it in answer["findings"] if it["runbook"] == "rma"] == ["nvme2"]


def test_an_xid_that_names_the_gpu_explains_a_request_for_a_reset():
    answer = read([*FAULTS["reset_requested"][0][0], "NVRM: Xid (PCI:0000:3b:00): 119, pid=7, name=python, Timeout"])
    assert [it["gpu"] for it in answer["findings"]] == ["0000:3b:00"]


@pytest.mark.parametrize(("rule", "lines"), MORE)
def test_other_forms_of_a_fault(rule, lines):
    assert [it["rule"] for it in read(lines)["findings"] if it["verdict"] == "faulty"] == [rule]


@pytest.mark.parametrize(
    ("lines", "verdict"),
    [
        (
            [f"Mar 05 10:00:{at}0 gpu07 kernel: {it}" for at, it in enumerate(["Linux version 6.8", DOWN, DOWN])],
            "healthy",
        ),
        (
            [f"Mar 05 1{at}:00:00 gpu07 kernel: {it}" for at, it in enumerate(["Linux version 6.8", DOWN, DOWN])],
            "faulty",
        ),
        ([f"[Mar 5 10:00] {DOWN}", f"[Mar25 10:00] {DOWN}", f"[  +9.000001] {DOWN}"], "degraded"),
        ([f"[Mar25 10:00] {DOWN}", f"[Mar25 10:20] {DOWN}"], "faulty"),
        ([f"{month} 05 10:00:00 gpu07 kernel: {DOWN}" for month in ("avril", "juin")], "degraded"),
    ],
)
def test_a_rate_goes_by_the_dates_where_a_log_has_no_uptime(lines, verdict):
    assert diagnose(kernel_log=LOADED + "\n".join(lines))[1]["verdict"] == verdict


def test_a_routine_message_does_not_vouch_for_the_node():
    assert diagnose(kernel_log="[ 9.0] nfs: server files01 OK\n")[1]["verdict"] == "unknown"


def stamped(lines):
    return [f"[{at:.6f}] {line}" for at, line in lines]


CORRECTED, IB = AER.format("Corrected"), "systemd-networkd[9]: ib0: {} carrier"
REBOOTS = ((5, IB.format("Lost")), (10, "kernel: Linux version 6.8"), (11, IB.format("Gained")))


@pytest.mark.parametrize(
    ("lines", "rule"),
    [
        (["Dec 09 10:00:00 gpu01 kernel: critical medium error, dev nvme0n1, sector 123"], "drive_unreadable"),
        (["Dec 09 10:00:00 gpu01 kernel: I/O error, dev sdb, sector 8"], "kernel_error"),
        ([f"[999.0] {MLX5}: print_health_info:509:(pid 0): synd 0x8: unrecoverable hardware error"], "adapter_hung"),
        ([f"[999.0] {MLX5}: Unable to change power state from D3cold to D0, device inaccessible"], "adapter_hung"),
        (["[999.0] divide error: 0000 [#1] SMP", "[999.0] RIP: 0010:_nv02rm+0x8b/0x2a0 [nvidia]"], "driver_crashed"),
        (["[999.0] sd 0:0:1:0: Device offlined - not ready after error recovery"], "kernel_error"),
        ([f"[999.0] {it}" for it in (HUNG, " io_schedule+0x46/0x80", IN_DRIVER)], "kernel_error"),
        (
            [f"[1.1] {it}" for it in apei("fatal", "section_type: PCIe error", "device_id: 0000:54:01.0")],
            "aer_uncorrected",
        ),
        (stamped([*every(1, CORRECTED, 900), *((9000 + 60 * at, CORRECTED) for at in range(450))]), "aer_error_rate"),
        ([f"{1733738400 + 86400 * day}.5 gpu01 kernel: {EDAC.format('1 CE')}" for day in range(60)], "dimm_corrected"),
        ([f"Dec 09 {hour}:{at:02}:00 gpu01 {it}" for hour in (10, 11) for at, it in REBOOTS], None),
    ],
)
def test_a_message_is_judged_by_what_surrounds_it(lines, rule):
    _, answer = diagnose(kernel_log=LOADED + "\n".join(lines))
    assert [it["rule"] for it in answer["findings"]] == [rule] * bool(rule)


@pytest.mark.parametrize(
    "prefix", ["{t} {h} kern.warning kernel:", "{t} {h}/{h} kernel:", "{h}: {t} localhost kernel:"]
)
def test_other_ways_to_name_a_host(prefix):
    lines = (f"{prefix.format(t='Dec 09 10:00:00', h=it)} {EDAC.format('1 UE')}\n" for it in ("gpu01", "gpu02"))
    assert [it["node"] for it in diagnose(kernel_log="".join(lines))[1]["nodes"]] == ["gpu01", "gpu02"]
