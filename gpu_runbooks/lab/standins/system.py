"""Stand-ins for systemd, the kernel module tools, ipmitool and a few small programs."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Sequence
from pathlib import Path

from .machine import Machine, Refusal

_USED_BY = {"nvidia": ("nvidia_uvm", "nvidia_modeset"), "nvidia_modeset": ("nvidia_drm",)}
PASSWORD = "only-for-the-lab"
_NO_SESSION = "Error: Unable to establish IPMI v2 / RMCP+ session"


def systemctl(machine: Machine, arguments: list[str]) -> str:
    verb, *units = (argument.removesuffix(".service") for argument in arguments if not argument.startswith("-"))
    if verb == "show":
        return "\n".join(
            f"Id={unit}.service\nLoadState={'loaded' if unit in machine.services else 'not-found'}\n"
            f"ActiveState={machine.services.get(unit, 'inactive')}\n"
            for unit in units
        )
    if verb == "is-system-running":
        return "running\n"
    if verb not in ("start", "stop", "restart", "is-enabled"):
        raise Refusal(1, f"Unknown command verb {verb}.")
    for unit in units:
        if unit not in machine.services:
            raise Refusal(5, f"Failed to {verb} {unit}.service: Unit {unit}.service not found.")
        if verb != "is-enabled":
            machine.services[unit] = "inactive" if verb == "stop" else "active"
    return ""


def journalctl(machine: Machine, arguments: list[str]) -> str:
    entries = ({"MESSAGE": text, "_SOURCE_MONOTONIC_TIMESTAMP": str(stamp)} for stamp, text in machine.kernel_log)
    return "".join(f"{json.dumps(entry)}\n" for entry in entries)


def modinfo(machine: Machine, arguments: list[str]) -> str:
    return f"{machine.driver_on_disk}\n"


def modprobe(machine: Machine, arguments: list[str]) -> str:
    if not arguments[0].startswith("nvidia"):
        raise Refusal(1, f"modprobe: FATAL: Module {arguments[0]} not found.")
    if "nvidia" not in machine.modules:
        machine.modules.append("nvidia")
        machine.load_driver()
        machine.actions.append("reload")
    if arguments[0] not in machine.modules:
        machine.modules.insert(0, arguments[0])
    return ""


def rmmod(machine: Machine, arguments: list[str]) -> str:
    module = arguments[0]
    if module not in machine.modules:
        raise Refusal(1, f"rmmod: ERROR: Module {module} is not currently loaded")
    has_user = any(user in machine.modules for user in _USED_BY.get(module, ()))
    is_open = machine.driver_is_pinned or any(item.minors for item in machine.holders)
    if has_user or machine.driver_hangs or (module == "nvidia" and is_open):
        raise Refusal(1, f"rmmod: ERROR: Module {module} is in use")
    machine.modules.remove(module)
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
