from __future__ import annotations

DOCUMENTATION = r"""
module: job_evidence
short_description: Gather what one node has to say about a job
description:
  - Diagnoses the node, and reads the job's output and flight recorder dumps with the rights of the job's owner.
  - For a running job it also reads each GPU's clock and each port's rate, and asks NCCL's RAS.
  - It changes nothing, and stays off the GPUs of a node that is under repair.
extends_documentation_fragment: [gpu.runbooks.step]
options:
  job:
    description: The C(job) that M(gpu.runbooks.job) has returned.
    type: dict
    required: true
  logs:
    description: Patterns for the job's other output files.
    type: list
    elements: str
    default: []
  traces:
    description: Patterns for its flight recorder dumps.
    type: list
    elements: str
    default: []
  reads_shared:
    description: This node reads the files on shared file systems, and asks RAS, for all the job's nodes.
    type: bool
    default: false
  read_timeout:
    description: Seconds that reading the files may take.
    type: float
    default: 120
"""

EXAMPLES = r"""
- name: Ask the node about the job
  gpu.runbooks.job_evidence:
    job: "{{ found.job }}"
    reads_shared: true
  become: true
"""

RETURN = r"""
evidence:
  description: The node's verdict, its events with their ages, and the deciding lines of the job's files.
  returned: success
  type: dict
"""

from typing import Any, Mapping

from ..module_utils.actions import job_evidence
from ..module_utils.jobs.gather import Search
from ..module_utils.lifecycle.step import Module
from ..module_utils.model.job_report import JobRun
from ..module_utils.model.run import Run
from ..module_utils.model.settings import Settings


def gather(run: Run, settings: Settings, parameters: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
    job = JobRun.from_dict(parameters["job"])
    search = Search(job, parameters["logs"], parameters["traces"], parameters["reads_shared"])
    return {"changed": False, "evidence": job_evidence.take(search, settings, parameters["read_timeout"]).to_dict()}


STEP = Module(
    "investigate",
    gather,
    job={"type": "dict", "required": True},
    logs={"type": "list", "elements": "str", "default": []},
    traces={"type": "list", "elements": "str", "default": []},
    reads_shared={"type": "bool", "default": False},
    read_timeout={"type": "float", "default": 120},
)


def main() -> None:
    STEP.serve()


if __name__ == "__main__":
    main()
