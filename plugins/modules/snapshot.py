from __future__ import annotations

DOCUMENTATION = r"""
module: snapshot
short_description: Read and diagnose a GPU node in one task
description:
  - Reads NVML, nvidia-smi, DCGM, the kernel log, the PCI bus, device holders, services and versions.
  - Also reads the network ports, disks, memory, shared mounts and crash dumps, and runs the site's checks.
  - The sources are read side by side, each with a deadline.
  - A lost GPU or a hung driver is a finding, not a failure. The node needs no Python package.
  - Outside check mode it notes open faults, or the healthy node, in the node's ledger.
  - It refuses a node that another run is repairing.
extends_documentation_fragment: [gpu.runbooks.step]
options:
  dead_run:
    description: A run whose lease may be ignored. Set by the controller if that run's process has exited.
    type: str
  reported_gpus:
    description:
      - The GPUs that alerts name, with spaces between. A node that lacks one is not called healthy.
      - The word V(lost) among them says that an alert reports a lost GPU.
    type: str
    default: ''
  neighbours:
    description: The C(mounts) that M(gpu.runbooks.neighbour) has returned from other nodes.
    type: list
    elements: dict
    default: []
"""

EXAMPLES = r"""
- name: Inspect the node
  gpu.runbooks.snapshot:
  register: node
  become: true

- name: Go on only if it is healthy
  ansible.builtin.assert:
    that: node.diagnosis.verdict == "healthy"
"""

RETURN = r"""
snapshot:
  description: The GPUs, PCI bus, driver, kernel log events, device holders and services, and what could not be read.
  returned: success
  type: dict
diagnosis:
  description: The C(verdict), the C(runbook) that it calls for, the C(confidence) and the ranked C(findings).
  returned: success
  type: dict
failed_mounts:
  description: The shared mounts that hang or are missing.
  returned: success
  type: list
  elements: str
ledger_filesystem:
  description: The type of the filesystem that holds the node's ledger.
  returned: success
  type: str
"""

from typing import Any, Mapping

from ..module_utils.components import mounts
from ..module_utils.lifecycle import inspection, ledger
from ..module_utils.lifecycle.step import Module
from ..module_utils.model.run import Run
from ..module_utils.model.settings import Settings


def inspect_node(run: Run, settings: Settings, parameters: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
    reported, neighbours = parameters["reported_gpus"].split(), parameters["neighbours"]
    snapshot = inspection.investigate(run, settings, parameters["dead_run"], check_mode, reported, neighbours)
    found = {"snapshot": snapshot.to_dict(), "diagnosis": run.to_dict()["diagnosis"]}
    return {
        "changed": False,
        **found,
        "failed_mounts": mounts.in_doubt(snapshot),
        "ledger_filesystem": ledger.filesystem(),
    }


STEP = Module(
    "investigate",
    inspect_node,
    dead_run={"type": "str"},
    reported_gpus={"type": "str", "default": ""},
    neighbours={"type": "list", "elements": "dict", "default": []},
)


def main() -> None:
    STEP.serve()


if __name__ == "__main__":
    main()
