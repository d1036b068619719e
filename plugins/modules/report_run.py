from __future__ import annotations

DOCUMENTATION = r"""
module: report_run
short_description: Tell the runner of a run that it did not start
description:
  - The runner then has the run in its incidents, audit trail, budgets and report.
  - Under AWX the report becomes an artifact of the job, which the runner fetches.
  - A run that changed nothing is not reported. A failure is only a warning. It runs on the controller.
author:
  - The gpu-runbooks maintainers
options:
  outcome:
    description: The run's C(runbook_outcome).
    type: dict
    required: true
  snapshot:
    description: The node as the run found it.
    type: dict
    default: {}
  folder:
    description: The runner's C(state_dir). It is used if it exists and there is no O(url).
    type: path
    default: ""
  url:
    description: The service's address.
    type: str
    default: ""
  token:
    description: Any token of the service.
    type: str
    default: ""
attributes:
  check_mode:
    description: Reports nothing in check mode.
    support: full
"""

EXAMPLES = r"""
- name: Report the run
  gpu.runbooks.report_run:
    outcome: "{{ runbook_outcome }}"
    folder: /var/lib/gpu-runbooks/state
"""

RETURN = r"""
ansible_stats:
  description: The report, as the artifact C(gpu_runbooks_runs).
  returned: under AWX
  type: dict
"""
