from __future__ import annotations

DOCUMENTATION = r"""
module: soak
short_description: Keep a fenced node's GPUs under load for a set time, and run the NCCL test
description:
  - Diagnoses the node every 30 seconds during the load, and ends it at the first fault, stop switch or user.
  - Fails for heat, throttling and rising error counters, and for a GPU that falls short of the node's others.
  - A pass closes no fault and releases nothing; M(gpu.runbooks.validate) comes after it.
extends_documentation_fragment: [gpu.runbooks.step]
options:
  seconds:
    description: How long the load lasts.
    type: float
  peer_percent:
    description: How far a GPU's memory speed or clock may lie below the median of its peers.
    type: float
  nccl_test:
    description: The program C(all_reduce_perf), by its path or by its name on the node's C(PATH).
    type: str
  nccl_required:
    description: Health is not proven unless the NCCL test has run.
    type: bool
  nccl_timeout:
    description: Seconds that the NCCL test may take.
    type: float
"""

EXAMPLES = r"""
- name: Load the GPUs for four hours
  gpu.runbooks.soak:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
    seconds: 14400
"""

RETURN = r"""
soak:
  description: Each GPU's speeds, heat, clock, clock events and new errors, and the result of the NCCL test.
  returned: success, outside check mode
  type: dict
"""

from typing import Any, Mapping

from ..module_utils.actions import burn_in
from ..module_utils.base.records import given
from ..module_utils.lifecycle.step import Module
from ..module_utils.model.run import Run
from ..module_utils.model.settings import Settings


def soak(run: Run, settings: Settings, parameters: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
    plan = burn_in.Plan.from_dict(given(parameters))
    if check_mode:
        run.note("validate", f"would load every GPU for {plan.seconds:g} s, and run {plan.nccl_test} if it is there")
        return {"changed": False}
    return {"changed": False, "soak": burn_in.soak(run, plan, settings).to_dict()}


STEP = Module(
    "validate",
    soak,
    seconds={"type": "float"},
    peer_percent={"type": "float"},
    nccl_test={"type": "str"},
    nccl_required={"type": "bool"},
    nccl_timeout={"type": "float"},
)


def main() -> None:
    STEP.serve()


if __name__ == "__main__":
    main()
