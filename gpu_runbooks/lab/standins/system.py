"""Stand-ins for systemd, the kernel module tools, ipmitool and a few small programs."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Sequence
from pathlib import Path

from .machine import FABRIC_MANAGER, IMEX, Machine, Process, Refusal

_USED_BY = {"nvidia": ("nvidia_uvm", "nvidia_modeset"), "nvidia_modeset": ("nvidia_drm",)}
PASSWORD = "only-for-the-lab"
_NO_SESSION = "Error: Unable to establish IPMI v2 / RMCP+ session"


def systemctl(machine: Machine, arguments: list[str]) -> str:
    verb, *units = (argument.removesuffix(".service") for argument in arguments if not argument.startswith("-"))
    if verb == "show":
        # A pattern matches only units that exist. A plain name is shown in any case.
        shown = (unit for name in units for unit in (_matching(machine, name) if name.endswith("*") else [name]))
        return "\n".join(_properties(machine, unit) for unit in shown)
    if verb == "is-system-running":
        return "running\n"
    if verb not in ("start", "stop", "restart", "is-enabled"):
        raise Refusal(1, f"Unknown command verb {verb}.")
    for unit in units:
        if unit not in machine.services:
            raise Refusal(5, f"Failed to {verb} {unit}.service: Unit {unit}.service not found.")
        if verb == "stop":
            _stop(machine, unit)
        elif verb != "is-enabled":
            _start(machine, unit)
    return ""


def _matching(machine: Machine, pattern: str) -> list[str]:
    return [unit for unit in machine.services if unit.startswith(pattern[:-1])]


def _properties(machine: Machine, unit: str) -> str:
    is_installed = unit in machine.services
    file_state = "disabled" if unit in machine.disabled_units else "enabled"
    return (
        f"Id={unit}.service\nRequiredBy={' '.join(f'{it}.service' for it in machine.dependents.get(unit, ()))}\n"
        f"BoundBy=\nConsistsOf=\nLoadState={'loaded' if is_installed else 'not-found'}\n"
        f"ActiveState={machine.services.get(unit, 'inactive')}\nUnitFileState={file_state * is_installed}\n"
    )


def _stop(machine: Machine, unit: str) -> None:
    for dependent in machine.dependents.get(unit, ()):
        _stop(machine, dependent)
    if machine.services[unit] != "failed":
        machine.services[unit] = "inactive"


def _start(machine: Machine, unit: str) -> None:
    if not machine.can_run(unit):
        raise Refusal(1, f"Job for {unit}.service failed because the control process exited with error code.")
    machine.actions += ["service_restart"] * (machine.services[unit] == "failed" and unit in (FABRIC_MANAGER, IMEX))
    machine.services[unit] = "active"


def journalctl(machine: Machine, arguments: list[str]) -> str:
    entries = ({"MESSAGE": text, "_SOURCE_MONOTONIC_TIMESTAMP": str(stamp)} for stamp, text in machine.kernel_log)
    return "".join(f"{json.dumps(entry)}\n" for entry in entries)


def modinfo(machine: Machine, arguments: list[str]) -> str:
    return f"{machine.driver_on_disk}\n"


def modprobe(machine: Machine, arguments: list[str]) -> str:
    module = arguments[0]
    if not module.startswith("nvidia") and module not in machine.driver_clients:
        raise Refusal(1, f"modprobe: FATAL: Module {module} not found.")
    if "nvidia" not in machine.modules:
        machine.modules.append("nvidia")
        machine.load_driver()
        machine.actions.append("reload")
    if module not in machine.modules:
        machine.modules.insert(0, module)
        # The kernel gives it whichever major number is free, and nothing updates its device file.
        machine.gdrdrv_major += module == "gdrdrv"
    return ""


def rmmod(machine: Machine, arguments: list[str]) -> str:
    module = arguments[0]
    if module not in machine.modules:
        raise Refusal(1, f"rmmod: ERROR: Module {module} is not currently loaded")
    if _references(machine, module) or machine.driver_hangs:
        raise Refusal(1, f"rmmod: ERROR: Module {module} is in use")
    machine.modules.remove(module)
    return ""


def proc_modules(machine: Machine) -> str:
    return "\n".join(
        f"{it} 65536 {_references(machine, it)} {''.join(f'{user},' for user in _users(machine, it)) or '-'} Live 0x0"
        for it in machine.modules
    )


def proc_mounts(machine: Machine) -> str:
    root = "rootfs / tmpfs rw 0 0" if machine.is_diskless else "/dev/nvme0n1p2 / ext4 rw 0 0"
    return "\n".join((root, *(f"files01:{point} {point} nfs4 rw,hard 0 0" for point in machine.mounts)))


def stat(machine: Machine, arguments: list[str]) -> str:
    return "26214400\n"


def nvme(machine: Machine, arguments: list[str]) -> str:
    """Only smart-log. Bit 2 of the warning says that the drive is unreliable."""
    return json.dumps({"critical_warning": 4 * (Path(arguments[1]).name in machine.worn_drives)})


def check_psu(machine: Machine, arguments: list[str]) -> str:
    """A check that a site has written itself."""
    if machine.has_bad_psu:
        raise Refusal(1, "PSU 2 has lost its input")
    return ""


def proc_stat(process: Process) -> str:
    return f"{process.pid} ({process.name}) {process.state} 1\n"


def proc_devices(machine: Machine) -> str:
    gdrdrv = f"{machine.gdrdrv_major} gdrdrv\n" * ("gdrdrv" in machine.modules)
    return f"Character devices:\n  1 mem\n195 nvidia\n{gdrdrv}\nBlock devices:\n259 blkext"


def _users(machine: Machine, module: str) -> list[str]:
    clients = machine.driver_clients if module == "nvidia" else []
    return [user for user in (*_USED_BY.get(module, ()), *clients) if user in machine.modules]


def _references(machine: Machine, module: str) -> int:
    """Each open device file counts for the core module, and so does each GPU that nvidia_drm has opened."""
    opened = sum(len(it.minors) + len(it.devices) for it in machine.holders) + machine.driver_is_pinned
    by_drm = len(machine.gpus) * ("nvidia_drm" in machine.modules)
    others = {"nvidia": opened + by_drm, "nvidia_modeset": by_drm}.get(module, module in machine.busy_modules)
    return len(_users(machine, module)) + others


def mknod(machine: Machine, arguments: list[str]) -> str:
    """Without root, a plain file has to stand for the device."""
    file, _, major, _ = arguments[-4:]
    Path(file).touch(exist_ok=False)
    machine.gdrdrv_file = int(major)
    return ""


def cloud(machine: Machine, arguments: list[str]) -> str:
    """The command line of the lab's cloud, which the role lab_cloud calls."""
    machine.move_to_another_host()
    return ""


def wall(machine: Machine, arguments: list[str]) -> str:
    """Broadcast a notice. Processes that were about to finish stop in response."""
    machine.end_jobs(math.inf)
    return ""


def shutdown(machine: Machine, arguments: list[str]) -> str:
    if "-r" not in arguments:
        raise Refusal(1, "shutdown: a lab node only reboots")
    machine.boot(cold=False)
    return ""


def kill(machine: Machine, arguments: list[str]) -> str:
    """Signal a simulated process. Real processes are never touched."""
    left = [process for process in machine.processes if str(process.pid) != arguments[-1]]
    if left == machine.processes:
        raise Refusal(1, f"kill: ({arguments[-1]}): No such process")
    machine.processes = left
    machine.actions.append("job_kill")
    return ""


def dmesg(machine: Machine, arguments: list[str]) -> str:
    return "".join(f"[{stamp / 1e6:12.6f}] {text}\n" for stamp, text in machine.kernel_log)


def logger(machine: Machine, arguments: list[str]) -> str:
    return ""


def bug_report(machine: Machine, arguments: list[str]) -> str:
    import gzip  # Imported here to keep the other programs' start-up fast.

    Path(f"{arguments[-1]}.gz").write_bytes(gzip.compress(dmesg(machine, []).encode()))
    return ""


def bmc_node(arguments: Sequence[str]) -> str:
    return arguments[arguments.index("-H") + 1].removesuffix("-bmc")


def bmc_node_folder(lab: Path, arguments: Sequence[str]) -> Path:
    folder = lab / "nodes" / bmc_node(arguments)
    if not (folder / "state.json").is_file() or os.environ.get("IPMI_PASSWORD") != PASSWORD:
        raise Refusal(1, _NO_SESSION)
    return folder


def ipmitool(machine: Machine, arguments: list[str]) -> str:
    # No match statement: a lab node's Python may be 3.8, and it imports this module.
    command = " ".join(arguments[-2:])
    if command == "mc guid":
        return f"System GUID  : {machine.system_uuid}\n"
    if command == "chassis restart_cause":
        return f"System restart cause: {machine.restart_cause}\n"
    if command == "power status":
        # It is seen off once, as a real node is for a few seconds.
        is_off, machine.seems_off = machine.seems_off, False
        return f"Chassis Power is {'off' if is_off else 'on'}\n"
    if command == "power cycle":
        machine.boot(cold=True)
        machine.seems_off = True
        return "Chassis Power Control: Cycle\n"
    if command == "power on":
        return "Chassis Power Control: Up/On\n"
    raise Refusal(1, "Invalid command")
