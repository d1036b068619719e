from __future__ import annotations

DOCUMENTATION = r"""
module: attempt
short_description: Record in the node's ledger an action that something else performs
description:
  - A site's tasks, a driver pod's restart or a technician's visit is then validated, and never repeated.
extends_documentation_fragment: [gpu.runbooks.step]
options:
  state:
    description: What to record.
    type: str
    required: true
    choices:
      unhindered: The run has the lease, no stop switch is set, no user holds a GPU, and a change begins.
      issued: No user holds a GPU, the evidence is saved, and the action starts.
      done: The action has ended, and what was stopped for it is restored.
      visited: A technician has been there. Every open fault counts as repaired, unless validation fails.
      booted: The node is in a new boot. That counts as the power cycle of a killed run, unless it has another cause.
  other_cause:
    description: For O(state=booted), what the BMC gives as the cause of the boot, if that is not a power command.
    type: str
    default: ''
  summary:
    description: What was done, for the run's summary.
    type: str
    default: acted
"""

EXAMPLES = r"""
- name: Record that the action starts
  gpu.runbooks.attempt:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
    state: issued
"""

RETURN = r"""
go_on:
  description: Whether the action should run.
  returned: success
  type: bool
"""

from typing import Any, Mapping

from ..module_utils.actions import external
from ..module_utils.lifecycle import attempts
from ..module_utils.lifecycle.step import Module
from ..module_utils.model.run import Run
from ..module_utils.model.settings import Settings


def act(run: Run, settings: Settings, parameters: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
    go_on = True
    if check_mode:
        if parameters["state"] in ("done", "visited"):
            run.note("act", f"would have {parameters['summary']}")
    elif parameters["state"] == "unhindered":
        go_on = external.begin_change(run, settings)
    elif parameters["state"] == "issued":
        go_on = external.issue(run, settings)
    elif parameters["state"] == "done":
        external.complete(run, settings, parameters["summary"])
    elif parameters["state"] == "booted":
        attempts.explain_boot(run, parameters["other_cause"], settings)
    else:
        external.accept_visit(run, settings)
    return {"changed": False, "go_on": go_on}


STEP = Module(
    "act",
    act,
    state={"type": "str", "required": True, "choices": ["unhindered", "issued", "done", "visited", "booted"]},
    other_cause={"type": "str", "default": ""},
    summary={"type": "str", "default": "acted"},
)


def main() -> None:
    STEP.serve()


if __name__ == "__main__":
    main()
