from __future__ import annotations

DOCUMENTATION = r"""
module: begin
short_description: Take a node's lease for a repair and confirm its fault
description:
  - Checks the stop switches, takes the node's lease and restores what a killed run left stopped.
  - Then diagnoses the node and saves the evidence. It fails with C(no_fault) where there is nothing to do.
extends_documentation_fragment: [gpu.runbooks.step]
options:
  gpu:
    description: One GPU, by UUID, PCI address or index. An index is refused while a GPU is missing.
    type: str
  take_over:
    description: Go on without a fault, to validate and release a node that someone else fenced.
    type: bool
    default: false
  already_fenced:
    description: Go on without a fault, to validate and release a node that we have fenced, or may have.
    type: bool
    default: false
  was_silent:
    description: The node did not answer, so a power cycle was chosen. Refuse it if the node now needs another repair.
    type: bool
    default: false
  rebooted_from:
    description:
      - The boot id in which an interrupted run of the incident was to reboot the node.
      - A later boot counts as that reboot.
    type: str
    default: ''
  has_acted:
    description: The incident has made this runbook's repair. It is not repeated, even if the ledger was lost.
    type: bool
    default: false
  down_after:
    description: For a restart or a quarantine, the seconds of silence after which the node counts as down.
    type: float
    default: 60
  max_nodes:
    description: Refuse a play with more nodes than this. Checked on the controller.
    type: int
    default: 1
  allow_controller:
    description: Allow the node to be the machine that runs Ansible.
    type: bool
    default: false
  hooks:
    description: Lists of task files, by their variables' names. Checked on the controller, before anything is fenced.
    type: dict
  controller:
    description: The playbook's process, which owns the lease. Set by the controller.
    type: dict
  dead_run:
    description: A run whose lease may be ignored. Set by the controller if that run's process has exited.
    type: str
"""

EXAMPLES = r"""
- name: Take the lease and confirm the fault
  gpu.runbooks.begin:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
    gpu: "0000:3b:00.0"
"""

RETURN = r"""
snapshot:
  description: The GPUs, PCI bus, driver, kernel log events, device holders and services, and what could not be read.
  returned: success
  type: dict
failed_mounts:
  description: The shared mounts that hang or are missing.
  returned: success
  type: list
  elements: str
"""

from typing import Any, Mapping

from ..module_utils.components import mounts
from ..module_utils.lifecycle import precheck
from ..module_utils.lifecycle.step import Module
from ..module_utils.model.run import Run
from ..module_utils.model.settings import Settings


def begin(run: Run, settings: Settings, parameters: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
    snapshot = precheck.begin(run, precheck.Request.from_dict(parameters), settings, check_mode)
    return {"changed": False, "snapshot": snapshot.to_dict(), "failed_mounts": mounts.in_doubt(snapshot)}


STEP = Module(
    "precheck",
    begin,
    gpu={"type": "str"},
    take_over={"type": "bool", "default": False},
    already_fenced={"type": "bool", "default": False},
    was_silent={"type": "bool", "default": False},
    has_acted={"type": "bool", "default": False},
    rebooted_from={"type": "str", "default": ""},
    down_after={"type": "float", "default": 60},
    max_nodes={"type": "int", "default": 1},
    allow_controller={"type": "bool", "default": False},
    hooks={"type": "dict"},
    controller={"type": "dict"},
    dead_run={"type": "str"},
)


def main() -> None:
    STEP.serve()


if __name__ == "__main__":
    main()
