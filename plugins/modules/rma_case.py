from __future__ import annotations

DOCUMENTATION = r"""
module: rma_case
short_description: Build, file or close the RMA cases of a node
description:
  - Runs on the controller. There is one case for each suspect board, and it is filed once.
  - A failed filing leaves the case as it was built, so running again only files.
author:
  - The gpu-runbooks maintainers
attributes:
  check_mode:
    description: Reports what it would do, and changes nothing.
    support: full
options:
  state:
    description: The desired state.
    type: str
    required: true
    choices:
      query: Only say whether evidence is needed.
      built: Each suspect board has a case, with a report and a checksummed archive.
      filed: Each of those cases has been filed.
      closed: Every open case of the node is closed.
      exported: Only return the node's cases, for an AWX job to publish as an artifact.
  run:
    description: The state of the run. Give C(runbook_run).
    type: dict
    required: true
  node:
    description: The node's inventory name.
    type: str
    required: true
  folder:
    description: Where cases are kept.
    type: path
    required: true
  known:
    description: Each is what an earlier AWX job returned as RV(records), or is empty.
    type: list
    elements: str
    default: []
  snapshot:
    description: The node as the run found it.
    type: dict
  evidence:
    description: What M(gpu.runbooks.rma_evidence) returned.
    type: dict
  bundle:
    description: The file that it packed, once fetched. It is moved into the archives.
    type: path
  field_diagnostic:
    description: A log of NVIDIA's field diagnostic, on the controller.
    type: path
  template:
    description: The report's Jinja2 template.
    type: path
  filing:
    description: Where to file. Without it, a case is filed where it is kept.
    type: dict
"""

EXAMPLES = r"""
- name: File the cases
  gpu.runbooks.rma_case:
    state: filed
    run: "{{ runbook_run }}"
    node: "{{ inventory_hostname }}"
    folder: /var/lib/gpu-runbooks-cases
"""

RETURN = r"""
needs_evidence:
  description: Whether a case is still to be built.
  returned: success
  type: bool
cases:
  description: By the name of its folder, each case's record as C(case), its C(report), and its C(archive) in base64.
  returned: O(state=exported)
  type: dict
records:
  description: The records alone, packed for O(known).
  returned: O(state=exported)
  type: str
"""
