from __future__ import annotations

DOCUMENTATION = r"""
module: acceptance
short_description: Compare a node's burn-in with similar nodes, or write its acceptance report
description:
  - Runs on the controller. Similar nodes have as many GPUs, of the same model and with the same power limit.
author:
  - The gpu-runbooks maintainers
attributes:
  check_mode:
    description: Writes nothing.
    support: full
options:
  state:
    description: The desired state.
    type: str
    required: true
    choices:
      ready: The folder exists, and can be written.
      compared: The node keeps up with O(peers), and with the nodes that earlier reports have accepted.
      reported: The folder has a report of this run, as JSON and as Markdown.
  folder:
    description: Where the reports are kept.
    type: path
    required: true
  node:
    description: For O(state=compared), the node's name in the inventory.
    type: str
  run:
    description: For O(state=compared), the run after M(gpu.runbooks.soak).
    type: dict
  peers:
    description: What M(gpu.runbooks.soak) returned as C(soak) for the nodes of this play, by their names.
    type: dict
    default: {}
  peer_percent:
    description: How far a figure may lie below the median of the similar nodes.
    type: float
    default: 10
  outcome:
    description: For O(state=reported), the run's outcome.
    type: dict
"""

EXAMPLES = r"""
- name: Write the acceptance report
  gpu.runbooks.acceptance:
    state: reported
    folder: /srv/burn-in
    outcome: "{{ runbook_outcome }}"
"""

RETURN = r"""
report:
  description: The content of the JSON file.
  returned: O(state=reported), outside check mode
  type: dict
markdown:
  description: The content of the Markdown file.
  returned: O(state=reported), outside check mode
  type: str
ansible_facts:
  description: The run, as C(gpu_runbook), with the comparison added.
  returned: O(state=compared)
  type: dict
"""
