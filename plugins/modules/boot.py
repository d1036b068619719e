from __future__ import annotations

DOCUMENTATION = r"""
module: boot
short_description: Wait until a restarted node is back in a new boot
description:
  - Asks until the node gives a well-formed boot id that differs from the old one, or the boot timeout has passed.
  - Then waits for the driver, and restores MIG layouts, power limits and persistence mode.
extends_documentation_fragment: [gpu.runbooks.step]
options:
  how:
    description: What was done, for the run's summary.
    type: str
    default: restarted
  backup:
    description: What M(gpu.runbooks.restart) returned as RV(gpu.runbooks.restart#module:backup).
    type: dict
  down_for:
    description: Seconds since the node was found down. Set by the controller.
    type: float
    default: 0
  controller:
    description: The playbook's process, which owns the lease. Set by the controller.
    type: dict
"""

EXAMPLES = r"""
- name: Wait for the node
  gpu.runbooks.boot:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
"""

RETURN = r"""
booted:
  description: Whether the node is in a new boot.
  returned: success
  type: bool
"""

from typing import Any, Mapping

from ..module_utils.actions import restart
from ..module_utils.base.probe import ProcessId
from ..module_utils.lifecycle.step import Module
from ..module_utils.model.run import Run
from ..module_utils.model.settings import Settings


def act(run: Run, settings: Settings, parameters: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
    controller = parameters["controller"] and ProcessId.from_dict(parameters["controller"])
    backup = restart.Backup.from_dict(parameters["backup"]) if parameters["backup"] else None
    how, down_for = parameters["how"], parameters["down_for"]
    booted = check_mode or restart.resume_after_boot(run, settings, controller, how, down_for, backup)
    return {"changed": False, "booted": booted}


STEP = Module(
    "act",
    act,
    how={"type": "str", "default": "restarted"},
    backup={"type": "dict"},
    down_for={"type": "float", "default": 0},
    controller={"type": "dict"},
)


def main() -> None:
    STEP.serve()


if __name__ == "__main__":
    main()
