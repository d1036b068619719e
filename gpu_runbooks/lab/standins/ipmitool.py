"""ipmitool, for a BMC whose address is its node's name and "-bmc"."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from .machine import Machine
from .refusal import Refusal

PASSWORD = "only-for-the-lab"
_NO_SESSION = "Error: Unable to establish IPMI v2 / RMCP+ session"


def node_folder(lab: Path, arguments: Sequence[str]) -> Path:
    folder = lab / "nodes" / arguments[arguments.index("-H") + 1].removesuffix("-bmc")
    if not (folder / "state.json").is_file() or os.environ.get("IPMI_PASSWORD") != PASSWORD:
        raise Refusal(1, _NO_SESSION)
    return folder


def main(machine: Machine, arguments: list[str]) -> str:
    match arguments[-2:]:
        case ["mc", "guid"]:
            return f"System GUID  : {machine.system_uuid}\n"
        case ["chassis", "restart_cause"]:
            return f"System restart cause: {machine.restart_cause}\n"
        case ["power", "status"]:
            # It is seen off once, as a real node is for a few seconds.
            is_off, machine.seems_off = machine.seems_off, False
            return f"Chassis Power is {'off' if is_off else 'on'}\n"
        case ["power", "cycle"]:
            machine.boot(cold=True)
            machine.seems_off = True
            return "Chassis Power Control: Cycle\n"
        case ["power", "on"]:
            return "Chassis Power Control: Up/On\n"
    raise Refusal(1, "Invalid command")
