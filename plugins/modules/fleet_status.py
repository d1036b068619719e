from __future__ import annotations

DOCUMENTATION = r"""
module: fleet_status
short_description: Ask a scheduler which of its nodes are out of service
description:
  - It reads all nodes of the cluster at once, whoever took them out, and changes nothing.
  - Delegate it to a host that has the scheduler's client.
extends_documentation_fragment: [gpu.runbooks.step]
options:
  scheduler:
    description: The scheduler to ask.
    type: str
    required: true
    choices: [slurm, kubernetes]
  node:
    description: Any node of the cluster, by the scheduler's name.
    type: str
    required: true
  with_work:
    description: Under Kubernetes, also list all pods to find the busy nodes. Slurm always says which they are.
    type: bool
    default: false
  timeout:
    description: Seconds that one command may take.
    type: float
    default: 60
"""

EXAMPLES = r"""
- name: Ask Slurm
  gpu.runbooks.fleet_status:
    scheduler: slurm
    node: gpu01
  delegate_to: localhost
"""

RETURN = r"""
fleet_status:
  description: The nodes that are C(out), each with its reason, who and since when; C(in_service); and C(busy).
  returned: success
  type: dict
"""

from ..module_utils.actions.fleet_status import FLEET_STATUS


def main() -> None:
    FLEET_STATUS.serve()


if __name__ == "__main__":
    main()
