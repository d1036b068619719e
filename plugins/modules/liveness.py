from __future__ import annotations

DOCUMENTATION = r"""
module: liveness
short_description: Decide whether a node that does not answer SSH is dead
description:
  - Fails with C(ssh_down) if the scheduler or a neighbour still hears from the node, or if only our own path is down.
  - It runs on the controller.
author:
  - The gpu-runbooks maintainers
options:
  run:
    description: The run that found the node silent.
    type: dict
    required: true
  scheduler:
    description: The result of M(gpu.runbooks.fence) with C(state=query).
    type: dict
    required: true
  bmc:
    description: The result of M(gpu.runbooks.bmc) with C(state=checked).
    type: dict
    required: true
  neighbours:
    description: The results of M(gpu.runbooks.neighbour), from a loop over C(runbook_neighbour).
    type: list
    elements: dict
    required: true
attributes:
  check_mode:
    description: Does the same in check mode.
    support: full
"""

EXAMPLES = r"""
- name: Go on only if the node is dead
  gpu.runbooks.liveness:
    run: "{{ runbook_run }}"
    scheduler: "{{ runbook_fence_result }}"
    bmc: "{{ runbook_bmc_result }}"
    neighbours: "{{ runbook_neighbours.results }}"
"""

RETURN = r"""
ansible_facts:
  description: The run, as C(gpu_runbook), with each answer in its C(liveness).
  returned: success
  type: dict
"""
