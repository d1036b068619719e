from __future__ import annotations

DOCUMENTATION = r"""
module: reset
short_description: Reset the faulty GPUs and restore the node's prior state
description:
  - Without O(plan) it prepares. It diagnoses afresh, stops monitors and persistence mode, and unloads C(nvidia_drm).
  - With the plan that this returned, it resets. The life cycle checks the fence between the two.
  - Adds NVLink peers, or the whole fabric, where the GPU's generation needs them.
  - Restores services, persistence mode, power limit and MIG layout, after a failure too.
  - Needs the lease from M(gpu.runbooks.begin) and a fence. It never ends a user's process or repeats a reset.
extends_documentation_fragment: [gpu.runbooks.step]
options:
  plan:
    description: What the preparing call returned.
    type: dict
"""

EXAMPLES = r"""
- name: Free the GPUs
  gpu.runbooks.reset:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
  register: freed

- name: Reset them
  gpu.runbooks.reset:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
    plan: "{{ freed.plan }}"
  when: freed.plan is defined
"""

RETURN = r"""
plan:
  description: The GPUs to reset, and how.
  returned: when it has prepared a reset
  type: dict
"""

from typing import Any, Mapping

from ..module_utils.actions import reset
from ..module_utils.actions.reset import ResetPlan
from ..module_utils.lifecycle.step import Module
from ..module_utils.model.run import Run
from ..module_utils.model.settings import Settings


def act(run: Run, settings: Settings, parameters: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
    if check_mode:
        reset.preview(run, settings)
        return {"changed": True}
    if parameters["plan"]:
        return {"changed": reset.perform(run, ResetPlan.from_dict(parameters["plan"]), settings)}
    plan = reset.prepare(run, settings)
    return {"changed": True, "plan": plan.to_dict()} if plan else {"changed": False}


STEP = Module("act", act, plan={"type": "dict"})


def main() -> None:
    STEP.serve()


if __name__ == "__main__":
    main()
