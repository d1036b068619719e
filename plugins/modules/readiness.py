from __future__ import annotations

DOCUMENTATION = r"""
module: readiness
short_description: Ask a spare whether it could take work now
description:
  - Reads and diagnoses the node as M(gpu.runbooks.snapshot) does, and changes nothing, not even the ledger.
  - Refuses a node that a run is repairing, or whose stop switch is on.
  - Does not change the run, which may belong to another node.
extends_documentation_fragment: [gpu.runbooks.step]
options:
  trust_node_name:
    description: Do not require the scheduler to know the node by the machine's own host name.
    type: bool
    default: false
  dead_run:
    description: A run whose lease may be ignored. Set by the controller if that run's process has exited.
    type: str
"""

EXAMPLES = r"""
- name: Ask a spare
  gpu.runbooks.readiness:
    run: "{{ runbook_run }}"
  delegate_to: gpu07
  register: answer
"""

RETURN = r"""
readiness:
  description: Its C(problem), which is empty if it has none, its C(hostname) and its number of C(whole_gpus).
  returned: success
  type: dict
"""

from dataclasses import replace
from typing import Any, Mapping

from ..module_utils.actions.spares import Readiness
from ..module_utils.lifecycle import guards, lease
from ..module_utils.lifecycle.inspection import Inspection
from ..module_utils.lifecycle.ledger import load_ledger
from ..module_utils.lifecycle.step import Module
from ..module_utils.model.run import Run
from ..module_utils.model.settings import Settings


def ask(run: Run, settings: Settings, parameters: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
    guards.stop_switch(settings)
    ledger = load_ledger()
    lease.require_free(ledger, parameters["dead_run"])
    readiness = Readiness.of(Inspection.of(ledger, settings), ledger)
    if parameters["trust_node_name"]:
        readiness = replace(readiness, hostname="")
    return {"changed": False, "readiness": readiness.to_dict()}


STEP = Module("spare", ask, trust_node_name={"type": "bool", "default": False}, dead_run={"type": "str"})


def main() -> None:
    STEP.serve()


if __name__ == "__main__":
    main()
