from __future__ import annotations

DOCUMENTATION = r"""
module: spare
short_description: Release a hot spare for a held node, take spares back, or change a pool's members
description:
  - Runs where the scheduler's commands are. All that is known about a pool is kept in the scheduler.
  - Puts no node in service until M(gpu.runbooks.readiness) has inspected that node.
    Until then it returns RV(inspect_host), and is to be run again with the answer in O(readiness).
  - Never lifts or overwrites a fence other than a parked spare's, and never ends work.
extends_documentation_fragment: [gpu.runbooks.step]
options:
  state:
    description: The desired state.
    type: str
    required: true
    choices:
      covered: As V(refilled), and one spare stands in for O(node), if that is out and the pool has one.
      refilled: Each spare whose node is back in service is parked again.
      listed: As V(refilled), and every spare is named with its condition.
      parked: O(node) is a spare of the pool.
      removed: O(node) is in no pool.
  pool:
    description: The pool's name. Without it, every pool is refilled.
    type: str
    default: ''
  scheduler:
    description: V(slurm) or V(kubernetes).
    type: str
    required: true
  node:
    description: The scheduler's name for the node.
    type: str
    required: true
  host:
    description: The inventory's name for the node.
    type: str
    required: true
  readiness:
    description: Results of M(gpu.runbooks.readiness), by inventory name.
    type: dict
    default: {}
  timeout:
    description: Seconds that the scheduler has to answer, and to see a released spare.
    type: float
    default: 60
"""

EXAMPLES = r"""
- name: Take back the spares that are no longer needed
  gpu.runbooks.spare:
    run: "{{ 'spares' | gpu.runbooks.new_run }}"
    state: refilled
    scheduler: slurm
    node: "{{ inventory_hostname_short }}"
    host: "{{ inventory_hostname }}"
  delegate_to: slurm-head
"""

RETURN = r"""
inspect_host:
  description: The inventory host whose readiness must be known before this can go on.
  returned: when a spare must be inspected first
  type: str
"""

from ..module_utils.actions.spare_step import SPARE

STEP = SPARE


def main() -> None:
    STEP.serve()


if __name__ == "__main__":
    main()
