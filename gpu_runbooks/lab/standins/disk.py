"""A lab node's folder: its state, and the /proc, /sys, /dev and programs' answers generated from that state."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from . import nvidia_tools, slurm, system
from .machine import Machine, Process, Refusal

DROP_CACHES = "proc/sys/vm/drop_caches"
_BRIDGE = "0000:05:00"
_PORT_STATES = {"DOWN": 1, "INIT": 2, "ACTIVE": 4}
DIMM = "CPU_SrcID#0_MC#1_Chan#2_DIMM#0"


def own_folder() -> Path:
    """Return the folder of the lab node that this process runs on."""
    return Path(os.environ["GPU_RUNBOOKS_ROOT"]).parent


def fence_file(folder: Path) -> Path:
    return folder / "root/etc/gpu-runbooks/fence"


def load(folder: Path) -> Machine:
    return Machine.from_dict(json.loads((folder / "state.json").read_bytes()))


@contextlib.contextmanager
def change(folder: Path) -> Iterator[Machine]:
    with (folder / "state.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        machine = load(folder)
        before = repr(machine)
        machine.account()
        reason, boots = machine.drain_reason, machine.boots
        yield machine
        if machine.boots != boots:
            erase_at_boot(folder / "root", machine)
        machine.account()
        if machine.drain_reason != reason:
            slurm.log_change(folder.parents[1], machine)
        if repr(machine) != before or _shown_pids(folder) != {process.pid for process in machine.holders}:
            save(folder, machine)


def erase_at_boot(root: Path, machine: Machine) -> None:
    for name in ("run", *["var/lib", "etc"] * machine.has_lost_its_disk):
        _erase(root / name / "gpu-runbooks")


def save(folder: Path, machine: Machine) -> None:
    drawn = {folder / "answers" / name: text for name, text in _answers(machine).items()}
    # Delete precomputed output first, so that a kill cannot leave any that is stale.
    for file in folder.glob("answers/*"):
        if drawn.get(file) != file.read_text():
            file.unlink()
    _write(folder / "state.json", json.dumps(machine, default=vars))
    for file, text in drawn.items():
        _write(file, text)
    _write(folder / "reservations", slurm.reservations(machine))
    _write(folder / "reachable", f"{'yes' if machine.reachable and not machine.is_cut_off else 'no'} {machine.boots}\n")
    _write(folder / "alive", f"{'yes' if machine.reachable else 'no'}\n")
    root = folder / "root"
    ring = list(enumerate(machine.kernel_log))[machine.overwritten :]
    files = {
        "proc/sys/kernel/random/boot_id": machine.boot_id,
        "proc/sys/kernel/hostname": machine.name,
        "sys/class/dmi/id/board_asset_tag": machine.instance_id,
        "sys/class/dmi/id/product_uuid": machine.system_uuid,
        "proc/stat": f"btime {int(machine.booted_at)}",
        "proc/uptime": f"{machine.uptime + 0.01:.2f} 0.00",
        "proc/modules": system.proc_modules(machine),
        "proc/devices": system.proc_devices(machine),
        "proc/mounts": system.proc_mounts(machine),
        "sys/module/nvidia/version": machine.driver_loaded,
        "sys/module/nvidia_drm/parameters/modeset": "Y",
        "dev/kmsg": "\n".join(f"4,{number},{stamp},-;{text}" for number, (stamp, text) in ring),
    }
    _draw(root, files)
    _draw_hardware(root, machine)
    holders = {process.pid: process for process in machine.holders}
    for pid in _shown_pids(folder) - set(holders):
        _erase(root / f"proc/{pid}")
    for process in holders.values():
        _draw_process(root / f"proc/{process.pid}", process)


def _shown_pids(folder: Path) -> set[int]:
    return {int(entry.name) for entry in (folder / "root/proc").glob("[0-9]*")}


def _draw_hardware(root: Path, machine: Machine) -> None:
    if not (root / DROP_CACHES).exists():
        _write(root / DROP_CACHES, "")
    if "gdrdrv" in machine.driver_clients:
        _write(root / "dev/gdrdrv", "")
    _draw_infiniband(root / "sys/class/infiniband", machine)
    _draw_drives(root / "sys/class/nvme", machine)
    _draw_memory(root / "sys/devices/system", machine)
    for at in machine.crashed_at:
        dump = root / f"var/crash/{at:.0f}/vmcore"
        _write(dump, "")
        os.utime(dump, (at, at))
    for gpu in machine.gpus:
        _draw_device(root, gpu.pci, "0x030200", "nvidia", 63 if gpu.lost else gpu.link_width)
    for gpu in machine.absent:
        _erase(root / f"sys/bus/pci/devices/{gpu.pci}.0")
    for switch in machine.switches:
        _draw_device(root, switch, "0x068000", "nvidia-nvswitch", 2)


def _draw_device(root: Path, pci: str, kind: str, driver: str, width: int) -> None:
    device = root / f"sys/bus/pci/devices/{pci}.0"
    _draw(device, {"vendor": "0x10de", "class": kind, "current_link_width": width})
    _link(device / "driver", f"../../drivers/{driver}")


def _draw_infiniband(folder: Path, machine: Machine) -> None:
    """Only two of a bridge's four functions say in their VPD that they manage switches."""
    bridged = dict.fromkeys(machine.bridge_ports, "ACTIVE" if machine.fabric_is_up else "INIT")
    cards = {**machine.infiniband, **bridged}
    for gone in {card.name for card in folder.glob("*")} - cards.keys():
        _erase(folder / gone)
    for card, state in cards.items():
        function = machine.bridge_ports.index(card) if card in bridged else 0
        device = f"{_BRIDGE}.{function}" if card in bridged else f"{machine.slot_of(card)}.0"
        manages = ":SMDL=SW_MNG" * (card in bridged and function < 2)
        port = {
            "state": f"{_PORT_STATES[state]}: {state}",
            "phys_state": "2: Polling" if state == "DOWN" else "5: LinkUp",
            "rate": "10 Gb/sec (4X SDR)" if state == "DOWN" else "400 Gb/sec (4X NDR)",
            "counters/link_downed": machine.port_downs.get(card, 0),
        }
        _draw(folder / card, {"board_id": "MT_0000000838", "fw_ver": "28.43.1014", "hca_type": "MT4129"})
        _draw(folder / card / "ports/1", port)
        _write(folder.parents[1] / "bus/pci/devices" / device / "vpd", f"MLX:MN=MLNX:MODL=C7010Z{manages}")
        _link(folder / card / "device", f"../../../bus/pci/devices/{device}")


def _draw_drives(folder: Path, machine: Machine) -> None:
    for at, (name, serial) in enumerate(machine.drives.items()):
        drive = {"serial": serial, "model": "SAMSUNG MZWLO3T8HCLS", "firmware_rev": "OPPA3B5Q", "state": "live"}
        if serial:
            _draw(folder / name, {**drive, "transport": "pcie", "address": f"0000:c{at}:00.0"})
        else:
            _erase(folder / name)


def _draw_memory(folder: Path, machine: Machine) -> None:
    corrected, uncorrected = machine.dimm_errors
    _draw(folder, {"node/has_cpu": 0, "node/node0/meminfo": "Node 0 MemTotal: 2113379328 kB", "cpu/online": "0-111"})
    _draw(
        folder / "edac/mc/mc0",
        {"ce_count": corrected, "ue_count": uncorrected, "ce_noinfo_count": 0, "ue_noinfo_count": 0},
    )
    _draw(folder / "edac/mc/mc0/dimm0", {"dimm_label": DIMM, "dimm_ce_count": corrected, "dimm_ue_count": uncorrected})


def _draw(folder: Path, files: Mapping[str, object]) -> None:
    for name, value in files.items():
        _write(folder / name, f"{value}\n")


def _draw_process(entry: Path, process: Process) -> None:
    _write(entry / "status", f"Name:\t{process.name}\nPPid:\t1\nUid:" + f"\t{process.uid}" * 4 + "\n")
    _write(entry / "stat", system.proc_stat(process))
    _write(entry / "cgroup", f"0::{process.cgroup}\n")
    (entry / "fd").mkdir(exist_ok=True)
    wanted = {str(10 + minor): f"nvidia{minor}" for minor in process.minors}
    wanted.update({str(30 + at): device for at, device in enumerate(process.devices)})
    for descriptor in (entry / "fd").iterdir():
        if descriptor.name not in wanted:
            descriptor.unlink()
    for name, device in wanted.items():
        # Relative, so that following the link never leaves the lab.
        _link(entry / "fd" / name, f"../../../dev/{device}")


def _erase(folder: Path) -> None:
    import shutil  # Imported here to keep start-up fast: most programs erase nothing.

    if folder.exists():
        shutil.rmtree(folder)


def _link(link: Path, target: str) -> None:
    if not link.is_symlink():
        link.symlink_to(target)


def _write(file: Path, text: str) -> None:
    if not file.exists() or file.read_text() != text:
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_name(f".{file.name}.new")
        draft.write_text(text)
        draft.replace(file)


def _answers(machine: Machine) -> dict[str, str]:
    """Return the outputs to precompute, except those that could change with time or that a fault withholds."""
    is_timed = any(gpu.rising for gpu in machine.gpus) or any(
        it.ends_after_fence is not None for it in machine.processes
    )
    if is_timed or machine.delays or machine.refusals or machine.driver_hangs:
        return {}
    queries = {
        "report": (nvidia_tools.nvidia_smi, "-q -x"),
        "journal": (system.journalctl, ""),
        "version": (system.modinfo, ""),
        "discovery": (nvidia_tools.dcgmi, "discovery -l"),
        "health": (nvidia_tools.dcgmi, "health -g 2 -c -j"),
        "node": (slurm.scontrol, "show node"),
        "jobs": (slurm.squeue, ""),
        "events": (slurm.sacctmgr, ""),
        **{name: (system.nvme, f"smart-log /dev/{name}") for name in machine.drives},
    }
    found = {}
    for name, (program, arguments) in queries.items():
        with contextlib.suppress(Refusal):
            found[name] = program(machine, arguments.split())
    return found
