from __future__ import annotations

DOCUMENTATION = r"""
module: job
short_description: Find a job in Slurm or Kubernetes, or requeue it off a faulty node
description:
  - Runs on the scheduler host. A Slurm job that has left the queue is looked up in accounting.
  - Under Kubernetes it also reads the pods' logs, and returns only their deciding lines.
extends_documentation_fragment: [gpu.runbooks.step]
options:
  state:
    description: V(found) changes nothing. V(requeued) requeues one run of the job, or evicts its pods from O(node).
    type: str
    required: true
    choices: [found, requeued]
  job:
    description: A Slurm job, or the C(namespace/name) of a Job, JobSet or PyTorchJob.
    type: str
    required: true
  node:
    description: The scheduler's name for the faulty node. It must be fenced, so that the job starts elsewhere.
    type: str
    default: ''
  restarts:
    description: The C(restarts) of the run that was found. A later run is left alone.
    type: int
  is_repaired:
    description: The node has been repaired, and need not be fenced.
    type: bool
    default: false
  timeout:
    description: Seconds that each call of the scheduler may take.
    type: float
    default: 60
"""

EXAMPLES = r"""
- name: Find job 20001
  gpu.runbooks.job:
    state: found
    job: "20001"
  delegate_to: localhost
"""

RETURN = r"""
job:
  description: Its owner, state, nodes in rank order, times and files.
  returned: for V(found)
  type: dict
output:
  description: The deciding lines of its pods' logs.
  returned: for V(found)
  type: dict
gaps:
  description: The logs that could not be read.
  returned: for V(found)
  type: list
  elements: str
job_is:
  description: V(queued), V(running) again, still V(stopped), or V(gone).
  returned: for V(requeued)
  type: str
"""

from ..module_utils.actions.job_step import JOB as STEP


def main() -> None:
    STEP.serve()


if __name__ == "__main__":
    main()
